//! The macros that embed these folders do not notice a file that is added to one.

fn main() {
    for folder in ["config", "plugin-sdk/rust", "plugin-sdk/starters"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
