# Answers the calls of `feedweir plugin test --native`. The file's name makes its init function the last.
export CGO_ENABLED=0 GOWORK=off GOTOOLCHAIN=local
mkdir -p build
sdk=$(go list -buildvcs=false ./sdk/feedweir)
printf 'package main\nimport "%s"\nfunc init() { feedweir.AnswerCalls() }\n' "$sdk" >build/native.go.txt
echo '{"Replace": {"zzz_native.go": "build/native.go.txt"}}' >build/overlay.json
go run -buildvcs=false -trimpath -overlay build/overlay.json .
