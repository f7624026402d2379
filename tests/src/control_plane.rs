//! A real etcd, API server and controller manager. There are no nodes, so no pod ever runs.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use p256::pkcs8::LineEnding;
use podless_core::{
    Cluster, Id,
    cluster::{Connection, Kubeconfig},
};
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use crate::{Daemon, Kubelet, Run, daemon::free_port, podless, scratch, tool};

/// Each gets a user that is in its group and no other. The last is the example in `tests/example`.
const RECONCILERS: [&str; 6] = ["packages", "operations", "upgrades", "charts", "hive", "quotas"];

/// One reconciler's CRDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Crds {
    /// As `podless crds` prints them.
    Ours(&'static str),
    /// The original project's, from `$PODLESS_UPSTREAM/<reconciler>/crds`.
    Original(&'static str),
}

impl Crds {
    /// The folder with the original project's `crds/` and `samples/`.
    ///
    /// A test that fails without it must be in a module `original_crds`, or have a name that ends in `_upstream`.
    /// `cargo xtask test` leaves those out if there is no such folder.
    pub fn upstream(reconciler: &str) -> Result<PathBuf> {
        Ok(xtask::upstream().context("PODLESS_UPSTREAM is not set")?.join(reconciler))
    }

    /// Runs a scenario on its group's control plane with these CRDs. The group `""` has the
    /// [shared](ControlPlane::shared) one.
    pub fn run(
        self,
        group: &'static str,
        scenario: fn(&'static ControlPlane) -> LocalBoxFuture<'static, Result<()>>,
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { scenario(ControlPlane::shared_in(group, &[self]).await?).await })
    }
}

pub struct ControlPlane {
    kubeconfig: PathBuf,
    api_server: ApiServer,
    running: Mutex<Option<Daemon>>,
    _daemons: [Daemon; 2],
}

impl ControlPlane {
    pub async fn start(crds: &[Crds]) -> Result<Self> {
        Self::launch(crds, false, Vec::new()).await
    }

    /// With no CRDs, and more flags for the API server.
    pub(crate) async fn start_with(flags: Vec<String>) -> Result<Self> {
        Self::launch(&[], false, flags).await
    }

    /// The one that all tests of this program share if they ask for the same CRDs.
    ///
    /// A test must keep to namespaces of its own there, and start no engine that would step another test's objects.
    pub async fn shared(crds: &[Crds]) -> Result<&'static Self> {
        Self::shared_in("", crds).await
    }

    async fn shared_in(group: &'static str, crds: &[Crds]) -> Result<&'static Self> {
        type Planes = BTreeMap<(&'static str, Vec<Crds>), &'static OnceCell<ControlPlane>>;
        static PLANES: Mutex<Planes> = Mutex::const_new(BTreeMap::new());
        let plane = *PLANES.lock().await.entry((group, crds.into())).or_insert_with(|| Box::leak(Box::default()));
        plane.get_or_try_init(|| Self::start(crds)).await
    }

    /// Also keeps an [audit log](Self::audit_log), with as little detail as EKS gives.
    pub async fn start_audited(crds: &[Crds]) -> Result<Self> {
        Self::launch(crds, true, Vec::new()).await
    }

    async fn launch(crds: &[Crds], audited: bool, flags: Vec<String>) -> Result<Self> {
        let folder = scratch("control-plane")?;
        let (etcd, etcd_url) = start_etcd(&folder)?;
        let api_server = ApiServer { flags, ..ApiServer::prepare(&folder, etcd_url, audited)? };
        let (running, kubeconfig) = (Mutex::new(Some(api_server.start().await?)), api_server.kubeconfig());
        // The garbage collector learns of new kinds only now and then, so they go in before it starts.
        for crds in crds {
            install(&kubeconfig, *crds).await?;
        }
        let mut manager = server("kube-controller-manager")?;
        manager.current_dir(&folder).args([
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=garbagecollector,namespace,job,serviceaccount,pvc-protection,clusterrole-aggregation",
            "--kube-api-qps=200",
        ]);
        Ok(Self {
            kubeconfig,
            api_server,
            running,
            _daemons: [Daemon::start("controller-manager", &mut manager)?, etcd],
        })
    }

    /// Kills the API server. etcd keeps the objects.
    pub async fn stop(&self) {
        *self.running.lock().await = None;
    }

    /// Starts the API server afresh, at the same address and with the same certificate.
    pub async fn restart(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        *running = None;
        *running = Some(self.api_server.start().await?);
        Ok(())
    }

    /// The URL of the etcd that holds its objects.
    pub fn etcd(&self) -> &str {
        &self.api_server.etcd
    }

    /// The audit events so far, one to a line.
    pub fn audit_log(&self) -> Result<Vec<String>> {
        let log = fs::read(self.api_server.folder.join("audit.log")).context("reading the audit log")?;
        // The last line may still be being written.
        let log = String::from_utf8_lossy(&log);
        Ok(log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect())
    }

    /// The sum of the API server's own series of that name whose line has all of `labels`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let metrics = self.client().await?.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_meant = |line: &&str| line.starts_with(name) && labels.iter().all(|label| line.contains(label));
        Ok(metrics.lines().filter(is_meant).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Applies what `podless rbac RECONCILER SETTINGS` prints, and returns a kubeconfig that has no other rights.
    pub async fn confined(&self, reconciler: &str, settings: &[&str]) -> Result<PathBuf> {
        self.apply(&podless()?.args(["rbac", reconciler]).args(settings).read().await?).await?;
        Ok(self.kubeconfig.with_file_name(format!("kubeconfig-{reconciler}")))
    }

    /// A client belongs to the runtime that made it, so each test makes its own.
    pub async fn client(&self) -> Result<Client> {
        Ok(connect(&self.kubeconfig).await?.client)
    }

    /// Typed access, as a reconciler has it.
    pub async fn cluster(&self) -> Result<Cluster> {
        Ok(Cluster::new("test", connect(&self.kubeconfig).await?, [].into()))
    }

    pub fn kubectl(&self) -> Result<Command> {
        pointed("kubectl", &self.kubeconfig)
    }

    pub fn helm(&self) -> Result<Command> {
        pointed("helm", &self.kubeconfig)
    }

    /// `kubectl apply`, of YAML or JSON.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl()?.args(["apply", "--server-side", "--force-conflicts", "-f", "-"]).feed(manifests).await.map(drop)
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(self.client().await?);
        namespaces.patch(name, &PatchParams::apply("test"), &Patch::Apply(namespace)).await?;
        Ok(())
    }

    /// Does a kubelet's part: reports that the namespace's waiting pods ran and succeeded. Returns their names.
    pub async fn finish_pods(&self, namespace: &str) -> Result<Vec<String>> {
        Kubelet::new(self, namespace).await?.succeed_all().await
    }
}

/// A program of the control plane. Tests start dozens, so each trades some memory for less garbage collection.
fn server(program: &str) -> Result<Command> {
    let mut server = tool(program)?;
    // The benchmark measures them as they are shipped.
    if std::env::var_os("PODLESS_PROGRAMS").is_none() {
        server.envs([("GOGC", "300"), ("GOMAXPROCS", "1")]);
    }
    Ok(server)
}

fn start_etcd(folder: &Path) -> Result<(Daemon, String)> {
    let (clients, peers) = (format!("http://127.0.0.1:{}", free_port()?), format!("http://127.0.0.1:{}", free_port()?));
    let mut etcd = server("etcd")?;
    etcd.current_dir(folder).args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--heartbeat-interval=100",
        "--election-timeout=500",
    ]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    etcd.arg(format!("--initial-cluster=default={peers}"));
    Ok((Daemon::start("etcd", &mut etcd)?, clients))
}

/// What stays the same when the API server restarts.
struct ApiServer {
    folder: PathBuf,
    etcd: String,
    port: u16,
    audited: bool,
    flags: Vec<String>,
}

impl ApiServer {
    fn prepare(folder: &Path, etcd: String, audited: bool) -> Result<Self> {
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
        if audited {
            let rules = json!([
                {"level": "RequestResponse", "verbs": ["create", "update", "patch", "delete"], "resources": [{"group": "batch"}]},
                {"level": "Metadata"},
            ]);
            let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
            fs::write(folder.join("audit-policy.json"), policy.to_string())?;
        }
        Ok(Self { folder: folder.into(), etcd, port, audited, flags: Vec::new() })
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    async fn start(&self) -> Result<Daemon> {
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
            // A chart's webhook or APIService is then dialled at its endpoints, of which there are none, and not at its
            // Service's address, which is not on loopback.
            "--enable-aggregator-routing",
        ]);
        server.env("SSL_CERT_FILE", crate::stack::certificate::folder()?.join("certificate.pem"));
        server.args(flags);
        if *audited {
            server.args(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"]);
        }
        let server = Daemon::start("api-server", &mut server)?;
        let ready = || async {
            let request = http::Request::get("/readyz").body(Vec::new())?;
            ensure!(connect(&self.kubeconfig()).await?.client.request_text(request).await? == "ok", "not ready");
            Ok(())
        };
        server.wait_for("the API server is ready", ready).await?;
        Ok(server)
    }
}

pub(crate) fn kubeconfig_for(cluster: &serde_json::Value, user: &serde_json::Value) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    format!("{kubeconfig:#}\n")
}

async fn install(kubeconfig: &Path, crds: Crds) -> Result<()> {
    let mut apply = pointed("kubectl", kubeconfig)?;
    apply.args(["apply", "--server-side", "-f"]);
    match crds {
        Crds::Ours(reconciler) => apply.arg("-").feed(&podless()?.args(["crds", reconciler]).read().await?).await?,
        Crds::Original(reconciler) => apply.arg(Crds::upstream(reconciler)?.join("crds")).read().await?,
    };
    // `kubectl wait` fails outright on a CRD that has no conditions yet.
    let established = || async {
        pointed("kubectl", kubeconfig)?
            .args(["wait", "--for=condition=Established", "crd", "--all"])
            .read()
            .await
            .map(drop)
    };
    crate::eventually("the CRDs", established).await
}

/// Lets a new engine have the cluster, as if it were the first. An administrator's kubeconfig lies beside `kubeconfig`.
pub(crate) async fn drop_leases(kubeconfig: &Path) -> Result<()> {
    let client = connect(&kubeconfig.with_file_name("kubeconfig")).await?.client;
    let ours = ListParams::default().labels("app.kubernetes.io/managed-by=podless");
    Api::<Lease>::namespaced(client, "kube-system").delete_collection(&DeleteParams::default(), &ours).await?;
    Ok(())
}

pub(crate) async fn connect(kubeconfig: &Path) -> Result<Connection> {
    Ok(Connection::new(Kubeconfig::from_files(&[kubeconfig.into()], None)?).await?)
}

fn pointed(program: &str, kubeconfig: &Path) -> Result<Command> {
    let mut command = tool(program)?;
    command.env("KUBECONFIG", kubeconfig);
    Ok(command)
}
