# Bundles the plugin with its packages, and makes a component of that in $OUTPUT.
node sdk/tools/bundle.js sdk/main.js build/plugin.js
# The same bundle keeps its component, and so the code that feedweir has compiled from that.
cat build/plugin.js wit/plugin.wit >build/next
if ! cmp -s build/next build/built || [ ! -e build/plugin.wasm ]; then
  rm -f build/built
  # QuickJS, because jco's default engine is slower, far larger, and leaks from call to call.
  jco componentize build/plugin.js --cwd . --wit wit --world-name @WORLD@ \
    --backend quickjs --backend-qjs-disable-async --out build/plugin.wasm >/dev/null
  mv build/next build/built
fi
cp build/plugin.wasm "$OUTPUT"
