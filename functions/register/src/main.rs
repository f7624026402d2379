fn main() -> std::process::ExitCode {
    podless_fleet::register::serve(Vec::new())
}
