//! Files that people write mean the same however an editor has saved them.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use podless_local::{Host, Options, StateDir};
use podless_testbed::{Chart, Registry, Result, Run, scratch, shell};

/// The text as it is, and then in each other way.
fn as_saved(text: &str) -> [String; 6] {
    let all = format!("\u{feff}# A note\n---\n{text}\n# Another\n\n").replace('\n', "\r\n");
    let crlf = text.replace('\n', "\r\n");
    [text.into(), crlf, format!("\u{feff}{text}"), format!("---\n{text}\n \n\n"), format!("# A note\n{text}"), all]
}

/// Also in UTF-16 and Latin-1, and with a `---` at the end.
pub fn in_any_encoding(text: &str) -> Vec<Vec<u8>> {
    let wide = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let latin = text.chars().filter_map(|letter| u8::try_from(letter).ok()).collect();
    let more = [wide(u16::to_le_bytes), wide(u16::to_be_bytes), latin, format!("{text}\n---\n").into()];
    as_saved(text).map(String::into_bytes).into_iter().chain(more).collect()
}

/// Runs `script` with each form of `file`, and returns the one output that they all give.
async fn same_for_all(folder: &Path, file: &str, text: &str, script: &str) -> Result<String> {
    let mut outputs = Vec::new();
    let forms =
        if file == "charts.yaml" { in_any_encoding(text) } else { as_saved(text).map(String::into_bytes).into() };
    for saved in forms {
        fs::write(folder.join(file), &saved)?;
        let saved = String::from_utf8_lossy(&saved);
        outputs.push(
            shell(script)?
                .current_dir(folder)
                .read()
                .await
                .map_err(|error| error.context(format!("{file} as {saved:?}")))?,
        );
    }
    outputs.dedup();
    assert_eq!(outputs.len(), 1, "{file}: {outputs:#?}");
    Ok(outputs.concat())
}

#[tokio::test]
async fn a_bundle_list_and_its_keys() -> Result<()> {
    let (folder, registry) = (scratch("files")?, Registry::start().await?);
    registry.push("charts", &Chart::new("web", "1.0.0")).await?;
    shell("podless bundle keygen")?.current_dir(&folder).read().await?;
    let host = &registry.host;
    let list = format!(
        "# café\nregistry: {host}/charts\nkubernetes: [1.34]\ncharts:\n  - name: web\n    from: oci://{host}/charts/web\n    versions: [1.0.0]\n"
    );
    let build = "rm -rf bundles; podless bundle build charts.yaml --build 1 >/dev/null; cat bundles/*";
    assert!(same_for_all(&folder, "charts.yaml", &list, build).await?.contains("sha256:"));

    let verify = "podless bundle sign bundles/* --key podless.key; podless bundle verify bundles/* --key podless.pub";
    for key in ["podless.key", "podless.pub"] {
        let text = fs::read_to_string(folder.join(key))?;
        assert!(same_for_all(&folder, key, &text, verify).await?.contains("the signature holds"));
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_and_a_fleet() -> Result<()> {
    let folder = scratch("files")?;
    let kubeconfig = "apiVersion: v1\nkind: Config\ncurrent-context: a\ncontexts:\n- name: a\n  context: {cluster: c, user: u}\n\
                      clusters:\n- name: c\n  cluster:\n    server: https://127.0.0.1:1\nusers:\n- name: u\n  user:\n    token: abc\n";
    let add = "rm -rf s; podless cluster add a --kubeconfig config --state s; cat s/secrets/clusters/a";
    assert!(same_for_all(&folder, "config", kubeconfig, add).await?.contains(r#""token":"abc""#));
    for saved in as_saved(kubeconfig) {
        let stored = podless_core::cluster::Kubeconfig::from_secret(saved.as_bytes())?.to_secret()?;
        assert_eq!(stored, fs::read_to_string(folder.join("s/secrets/clusters/a"))?, "as a secret: {saved:?}");
    }

    let fleet = "clusters:\n  - name: prod\n    eks: Prod\n    settings:\n      RETRY_MAX: 5m\n";
    let apply = "rm -rf t; podless cluster apply -f fleet.yaml --state t; podless cluster list -o json --state t";
    assert!(same_for_all(&folder, "fleet.yaml", fleet, apply).await?.contains(r#""RETRY_MAX": "5m""#));
    Ok(())
}

#[tokio::test]
async fn the_hive_document_of_the_manual() -> Result<()> {
    let (folder, manual) =
        (scratch("files")?, fs::read_to_string(xtask::workspace()?.join("docs/reconcilers/hive.md"))?);
    let document = manual.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap_or_default();
    // As `podless run --set HIVE_SHARDS=1=shard` leaves it.
    let options = Options { settings: [("HIVE_SHARDS", "1=shard")].into_iter().collect(), ..Options::default() };
    drop(Host::new(&StateDir::create(&folder.join("new"))?, Vec::new(), options).await?);
    let submit = "rm -rf s; cp -r new s
                  podless hive get -o json --state s $(podless hive submit cluster.yaml --state s | cut -d' ' -f1)";
    assert!(same_for_all(&folder, "cluster.yaml", document, submit).await?.contains(r#""revision": 1"#));
    Ok(())
}

#[tokio::test]
async fn the_state_is_private_in_a_folder_that_is_not() -> Result<()> {
    let folder = scratch("files")?;
    let script = "umask 022; mkdir new old; podless cluster add a --eks a --state new
                  cp new/podless.db old; chmod 644 old/podless.db; podless status --state old";
    shell(script)?.current_dir(&folder).read().await?;
    let mode = |path: &str| anyhow::Ok(fs::metadata(folder.join(path))?.permissions().mode() & 0o777);
    assert_eq!([mode("new")?, mode("new/podless.db")?, mode("old/podless.db")?], [0o755, 0o600, 0o600]);

    let _running = Host::new(&StateDir::open(&folder.join("new"))?, Vec::new(), Options::default()).await?;
    for entry in fs::read_dir(folder.join("new"))? {
        let entry = entry?;
        assert_eq!(entry.metadata()?.permissions().mode() & 0o077, 0, "{}", entry.path().display());
    }
    Ok(())
}
