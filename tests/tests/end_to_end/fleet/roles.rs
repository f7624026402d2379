//! The role that `podless rbac` prints for `packages`.

use podless_testbed::{Result, Run};

use super::plane;

#[tokio::test]
async fn packages_is_an_administrator_and_the_readme_says_so() -> Result<()> {
    let (plane, readme) = (plane().await?, std::fs::read_to_string(xtask::workspace()?.join("README.md"))?);
    let kubeconfig = plane.confined("packages", &[]).await?;
    assert_eq!(plane.kubectl()?.env("KUBECONFIG", kubeconfig).args(["auth", "can-i", "*", "*"]).read().await?, "yes\n");
    assert!(readme.contains("in effect the cluster's administrator"));
    Ok(())
}
