fn main() -> std::process::ExitCode {
    podless_aws::lambda::serve(podless_notify::Notify::default())
}
