fn main() -> std::process::ExitCode {
    podless::main(Vec::new())
}
