# Answers the calls of `feedweir plugin test --native`.
python3 -I sdk/build.py
PYTHONPATH=build/packages python3 -B -S -m sdk.native
