//! The macros that embed these folders do not notice a file that is added to one.

fn main() {
    for folder in ["config", "host/journal/migrations"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
