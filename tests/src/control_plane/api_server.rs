//! The API server, which dials nothing off loopback, whatever a chart asks of it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use p256::pkcs8::LineEnding;
use podless_core::Id;
use serde_json::json;

use super::{kubeconfig_for, server};
use crate::{Daemon, daemon::free_port};

/// Each of these reconcilers gets a user that is in its group and no other. The last is the example in `tests/example`.
const RECONCILERS: [&str; 6] = ["packages", "operations", "upgrades", "charts", "hive", "quotas"];

/// The socket through which the API server would reach pods, Services and nodes. It never exists, so its name is what
/// the user of `kubectl logs` reads.
const NO_NETWORK: &str = "no-container-runs-in-this-cluster";

/// What stays the same when the API server restarts.
pub struct ApiServer {
    pub folder: PathBuf,
    pub etcd: String,
    port: u16,
    audited: bool,
    flags: Vec<String>,
}

impl ApiServer {
    pub fn prepare(folder: &Path, etcd: String, audited: bool, flags: Vec<String>) -> Result<Self> {
        let (port, token) = (free_port()?, Id::random());
        let key = p256::SecretKey::from_slice(Id::random().as_str().as_bytes())
            .map_err(|error| anyhow!("making a key: {error}"))?;
        fs::write(folder.join("accounts.key"), key.to_sec1_pem(LineEnding::LF).map_err(|error| anyhow!("{error}"))?)?;
        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "certs/apiserver.crt"});
        fs::write(folder.join("kubeconfig"), kubeconfig_for(&cluster, &json!({"token": token})))?;
        let mut users = vec![format!("{token},admin,1,system:masters\n")];
        for name in RECONCILERS {
            let token = Id::random();
            users.push(format!("{token},{name}-function,{name},podless:{name}\n"));
            fs::write(folder.join(format!("kubeconfig-{name}")), kubeconfig_for(&cluster, &json!({"token": token})))?;
        }
        fs::write(folder.join("tokens.csv"), users.concat())?;
        let nowhere = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": NO_NETWORK}}});
        let egress = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": nowhere}]});
        fs::write(folder.join("egress.json"), egress.to_string())?;
        if audited {
            let rules = json!([
                {"level": "RequestResponse", "verbs": ["create", "update", "patch", "delete"], "resources": [{"group": "batch"}]},
                {"level": "Metadata"},
            ]);
            let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
            fs::write(folder.join("audit-policy.json"), policy.to_string())?;
        }
        Ok(Self { folder: folder.into(), etcd, port, audited, flags })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub async fn start(&self) -> Result<Daemon> {
        let Self { folder, etcd, port, audited, flags } = self;
        let mut server = server("kube-apiserver")?;
        server.current_dir(folder).args([format!("--etcd-servers={etcd}"), format!("--secure-port={port}")]).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // Network and storage add-ons ask for it, and no container runs here.
            "--allow-privileged",
            // A chart's webhook or APIService is then dialled at its endpoints, of which there are none, and not at its
            // Service's address, which is not on loopback.
            "--enable-aggregator-routing",
            // A chart may also bring endpoints of its own, and a Node may name any address.
            "--egress-selector-config-file=egress.json",
        ]);
        // A webhook may name any URL. Go uses this proxy for all but loopback, and nothing can listen on port 0.
        server.envs([("HTTPS_PROXY", "http://127.0.0.1:0"), ("NO_PROXY", ".svc")]);
        server.env("SSL_CERT_FILE", crate::certificate::folder()?.join("certificate.pem"));
        server.args(flags);
        if *audited {
            server.args(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"]);
        }
        let server = Daemon::start("api-server", &mut server)?;
        let ready = || async {
            let request = http::Request::get("/readyz").body(Vec::new())?;
            let client = podless_node::connect(&self.kubeconfig()).await?;
            ensure!(client.request_text(request).await? == "ok", "not ready");
            Ok(())
        };
        server.wait_for("the API server is ready", ready).await?;
        Ok(server)
    }
}
