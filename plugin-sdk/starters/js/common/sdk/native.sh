# Answers the calls of `feedweir plugin test --native`.
node sdk/tools/bundle.js sdk/tools/native.js build/native.js
node build/native.js
