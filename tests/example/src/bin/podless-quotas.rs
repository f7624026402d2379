fn main() -> std::process::ExitCode {
    podless::main(vec![std::sync::Arc::new(podless_example::Quotas)])
}
