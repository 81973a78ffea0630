# shellcheck shell=bash
# The tools that build and check the Python starters.

install_python() {
  local venv=${tools:?}/starter-python
  local wanted=(componentize-py==0.25.1 mypy==2.5.0 ruff==0.17.8)
  if [ "$(cat "$venv/installed.txt" 2>/dev/null)" != "${wanted[*]}" ]; then
    echo "tests/run: installing with pip into $venv: ${wanted[*]}"
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      give_up "the Python starters are checked with Python 3.10 or later: install one as python3"
    { python3 -m venv --clear "$venv" && "$venv/bin/pip" install -q --disable-pip-version-check "${wanted[@]}"; } ||
      give_up "pip could not install ${wanted[*]}"
    # Only the build tool goes on PATH, so that python3 stays the machine's.
    mkdir "$venv/path"
    ln -s ../bin/componentize-py "$venv/path/"
    echo "${wanted[*]}" >"$venv/installed.txt"
  fi
  export PATH=$venv/path:$PATH
}

# lint_python DIR
lint_python() (
  local bin=${tools:?}/starter-python/bin world
  cd "$1" || return
  world=$(sed -n 's/.* --world \([a-z-]*\) .*/\1/p' plugin.toml)
  # The build keeps its bindings to itself, and the SDK's use of them is to be checked too.
  rm -rf build/bindings
  "$bin/componentize-py" --quiet --wit-path wit --world "$world" bindings build/bindings &&
    "$bin/ruff" check --quiet --no-cache plugin.py sdk &&
    "$bin/ruff" format --quiet --no-cache --diff plugin.py sdk &&
    MYPYPATH=build/bindings "$bin/mypy" --strict --follow-imports=silent --no-error-summary \
      --cache-dir build/mypy plugin.py sdk
)
