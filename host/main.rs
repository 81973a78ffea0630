fn main() -> std::process::ExitCode {
    feedweir::main()
}
