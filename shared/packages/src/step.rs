//! One step for one Package: read, find out one thing, and save what the state machine makes of it.

use kube::ResourceExt;
use podless_core::{Cluster, Failure, Next, ObjectRef, Obstacle, Step};

use crate::{
    Packages, WORKLOAD_INTERVAL, admission,
    api::{DeletionPolicy, Package, PackageBundleController, PackageStatus, State},
    bundle::{Refusal, Trust},
    conditions::{self, Standing},
    dependencies::{self, order},
    error::Error,
    installer::{Installer, Wanted},
    machine::{self, Finding, Task, Wait},
    memo::Memo,
    placement::{Placement, SYSTEM_NAMESPACE},
    problem::{Problem, Reason},
    resolve::{Catalogue, Resolved},
    target::Target,
    values::Config,
};

/// Holds a deleted Package until its release is uninstalled.
pub const FINALIZER: &str = "packages.eks.amazonaws.com/uninstall";

pub async fn run(packages: &Packages, step: &Step) -> Result<Next, Failure> {
    let cluster = step.cluster().await?;
    let object = &step.key.object;
    let Some(package) = cluster.get::<Package>(&object.namespace, &object.name).await? else {
        step.report("gone", "");
        return Ok(Next::Gone);
    };
    let mut run = Run { packages, step, cluster, package };
    step.report(run.package.state().unwrap_or(&State::Initializing).as_str(), "");
    if run.package.metadata.deletion_timestamp.is_some() {
        return run.delete().await;
    }
    match (Placement::of(&object.namespace, cluster.name()), run.package.state()) {
        (_, Some(State::Unknown)) => {
            run.report(&Standing::of(&run.package, &Finding::Misplaced, 0));
            Ok(Next::Settled)
        }
        (None, _) => run.conclude(None, "", Finding::Misplaced).await,
        (Some(_), Some(State::Uninstalling)) => run.uninstall().await.0,
        (Some(placement), _) => Box::pin(run.reconcile(placement)).await,
    }
}

struct Run<'a> {
    packages: &'a Packages,
    step: &'a Step,
    cluster: &'a Cluster,
    package: Package,
}

impl Run<'_> {
    async fn reconcile(&mut self, placement: Placement<'_>) -> Result<Next, Failure> {
        let trust = Trust::from_settings(self.step.settings())?;
        let catalogue = match admission::check_size(&self.package) {
            Ok(()) => Catalogue::read(self.cluster, placement.cluster, &trust)
                .await
                .map_err(|error| without_catalogue(&error, placement)),
            Err(refusal) => Err(Finding::Failed((&refusal).into())),
        };
        let resolve =
            |catalogue| Catalogue::resolve(catalogue, &self.package.spec).map(|resolved| (catalogue, resolved));
        let found = catalogue.as_ref().map_err(Finding::clone);
        let found = found.and_then(|catalogue| resolve(catalogue).map_err(|error| Finding::Failed((&error).into())));
        let is_held = self.has_finalizer();
        let mark = |package: &mut Package| {
            if !is_held {
                package.finalizers_mut().push(FINALIZER.into());
            }
            if let Ok((_, resolved)) = &found {
                order::declare(package, resolved);
            }
        };
        self.cluster.update(&mut self.package, mark).await?;
        let (catalogue, resolved) = match found {
            Ok(found) => found,
            Err(finding) => return self.conclude(None, "", finding).await,
        };
        let config = Config::read(self.cluster, &self.package).await;
        let finding = match self.admit(placement, catalogue, &resolved, config.as_ref().ok()).await {
            Err(refusal) => Finding::Failed((&refusal).into()),
            Ok(()) => self.find(placement, catalogue, &resolved, config).await,
        };
        self.conclude(Some(&resolved), &placement.notice(), finding).await
    }

    async fn admit(
        &self,
        placement: Placement<'_>,
        catalogue: &Catalogue,
        resolved: &Resolved<'_>,
        config: Option<&Config>,
    ) -> Result<(), Error> {
        let (on_workload, release) =
            (placement.cluster != self.cluster.name(), Memo::read(self.step, &self.package)?.release_namespace);
        admission::check_package(&self.package, resolved, config, on_workload, release.as_deref())?;
        let Some(of_bundle) = catalogue.unchecked else { return Ok(()) };
        let of_cluster =
            async { Ok::<_, Error>(Target::connect(self.step, self.cluster, placement.cluster).await?.minor().await?) };
        // Nothing can be installed on a cluster that does not answer, and the state that needs it will say so.
        of_cluster.await.map_or(Ok(()), |of_cluster| admission::check_minor(&catalogue.name, of_bundle, of_cluster))
    }

    async fn find(
        &self,
        placement: Placement<'_>,
        catalogue: &Catalogue,
        resolved: &Resolved<'_>,
        config: Result<Config, Error>,
    ) -> Finding {
        let prepare = async {
            let wanted = Wanted { catalogue, resolved, config: config? };
            Ok::<_, Error>((wanted, Target::connect(self.step, self.cluster, placement.cluster).await?))
        };
        match machine::task(&self.package, resolved) {
            Task::Conclude(finding) => finding,
            Task::CheckDependencies => {
                self.check_dependencies(catalogue, resolved).await.unwrap_or_else(|error| failed(&error))
            }
            Task::Install => {
                let installed = async {
                    let (wanted, target) = prepare.await?;
                    Box::pin(self.installer(&target).install(&wanted)).await
                };
                installed.await.unwrap_or_else(|error| Finding::InstallFailed((&error).into()))
            }
            Task::Compare => {
                let compared = async {
                    let (wanted, target) = prepare.await?;
                    Ok(match Box::pin(self.installer(&target).compare(&wanted)).await? {
                        Finding::Unchanged { drift, .. } if target.is_workload() => {
                            Finding::Unchanged { drift, again: Some(self.step.settings().get(&WORKLOAD_INTERVAL)?) }
                        }
                        finding => finding,
                    })
                };
                compared.await.unwrap_or_else(|error| failed(&error))
            }
        }
    }

    async fn check_dependencies(&self, catalogue: &Catalogue, resolved: &Resolved<'_>) -> Result<Finding, Error> {
        let needed = dependencies::needed(&self.package, resolved, catalogue)?;
        if needed.is_empty() && self.package.spec.depends_on.is_empty() {
            return Ok(Finding::DependenciesReady);
        }
        let neighbours = self.cluster.list(&self.step.key.object.namespace).await?;
        let plan = dependencies::plan(&self.package, &needed, &neighbours, catalogue)?;
        for dependency in &plan.create {
            // If it exists by now, another dependant was quicker.
            let created = self.cluster.ensure(dependency).await;
            created
                .map_err(|error| Error::CreatingDependency { name: dependency.name_any(), cause: error.to_string() })?;
        }
        if plan.unmet.is_empty() {
            return Ok(Finding::DependenciesReady);
        }
        let detail = format!("{}{}", dependencies::WAITING, plan.unmet.join(", "));
        let remedy = plan.is_incomplete.then_some("Create the missing Package, or take it out of spec.dependsOn.");
        Ok(held_up(Reason::DependencyNotReady, detail, plan.obstacles, remedy))
    }

    /// Needs no bundle, so a Package can always be deleted.
    async fn delete(&mut self) -> Result<Next, Failure> {
        if !self.has_finalizer() {
            return Ok(Next::Settled);
        }
        if self.package.state() != Some(&State::Uninstalling) {
            return self.conclude(None, "", Finding::Deleted).await;
        }
        let (result, done) = self.uninstall().await;
        if !done || result.is_err() {
            return result;
        }
        self.cluster
            .update(&mut self.package, |package| package.finalizers_mut().retain(|name| name != FINALIZER))
            .await?;
        if !self.package.finalizers().is_empty() {
            return Ok(Next::Settled);
        }
        self.step.report("gone", "");
        Ok(Next::Gone)
    }

    /// Also says whether the Package may go.
    async fn uninstall(&mut self) -> (Result<Next, Failure>, bool) {
        let finding = Box::pin(self.remove_release()).await.unwrap_or_else(|error| Finding::Failed((&error).into()));
        let done = finding == Finding::Uninstalled;
        (self.conclude(None, "", finding).await, done)
    }

    async fn remove_release(&self) -> Result<Finding, Error> {
        let Some(placement) = Placement::of(&self.step.key.object.namespace, self.cluster.name()) else {
            return Ok(Finding::Uninstalled);
        };
        if self.package.spec.deletion_policy == Some(DeletionPolicy::Orphan) {
            return Ok(Finding::Uninstalled);
        }
        let target = match Target::find(self.step, self.cluster, placement.cluster).await? {
            Some(target) => target,
            // With its kubeconfig and its bundle controller gone, so is the cluster.
            None if self
                .cluster
                .get::<PackageBundleController>(SYSTEM_NAMESPACE, placement.cluster)
                .await?
                .is_none() =>
            {
                return Ok(Finding::Uninstalled);
            }
            None => return Err(Target::missing(placement.cluster)),
        };
        let neighbours = self.cluster.list(&self.step.key.object.namespace).await?;
        let dependants = order::dependants(&self.package, &neighbours);
        if dependants.is_empty() {
            return self.installer(&target).uninstall().await;
        }
        let names: Vec<_> = dependants.iter().map(|dependant| dependant.name_any()).collect();
        let obstacles =
            names.iter().map(|name| dependencies::obstacle(&self.package, name, "it needs this Package")).collect();
        let staying = dependants.iter().any(|dependant| dependant.metadata.deletion_timestamp.is_none());
        let remedy = staying.then_some("Delete the Packages that need it, or set its spec.deletionPolicy to Orphan.");
        Ok(held_up(Reason::StillNeeded, format!("Waiting for dependants: {}", names.join(", ")), obstacles, remedy))
    }

    async fn conclude(
        &mut self,
        resolved: Option<&Resolved<'_>>,
        notice: &str,
        finding: Finding,
    ) -> Result<Next, Failure> {
        let standing = Standing::of(&self.package, &finding, self.step.failures);
        let (mut status, result) = machine::advance(&self.package, resolved, notice, finding);
        standing.write(&mut status, self.package.metadata.generation, self.step.now());
        if standing.warns && self.package.status.as_ref().is_none_or(|old| old.detail != status.detail) {
            conditions::log_refusal(self.cluster.warn(&self.package, &standing.reason.name(), &status.detail).await);
        }
        match (self.save(status).await, result) {
            (Err(error), Ok(_)) => Err(error),
            // The step's own error says more than the failure to record it.
            (_, result) => {
                self.report(&standing);
                result
            }
        }
    }

    async fn save(&mut self, status: PackageStatus) -> Result<(), Failure> {
        if conditions::would_be_pruned(self.cluster, &self.package, &status).await? {
            return Ok(());
        }
        Ok(self.cluster.update_status(&mut self.package, |package| package.status = Some(status)).await?)
    }

    fn report(&self, standing: &Standing) {
        let detail = self.package.status.as_ref().map_or("", |status| &status.detail);
        standing.report(self.step, self.package.state().unwrap_or(&State::Initializing).as_str(), detail);
    }

    fn has_finalizer(&self) -> bool {
        self.package.finalizers().iter().any(|name| name == FINALIZER)
    }

    fn installer<'a>(&'a self, target: &'a Cluster) -> Installer<'a> {
        Installer::new(self.packages, self.step, self.cluster, target, &self.package)
    }
}

fn failed(error: &Error) -> Finding {
    let problem = Problem::from(error);
    Finding::Failed(if matches!(error, Error::Config(_) | Error::Cluster(_)) {
        problem.retried_sooner()
    } else {
        problem
    })
}

/// Points to the bundle or its controller, whose own report says more.
fn without_catalogue(error: &Error, placement: Placement<'_>) -> Finding {
    let (kind, name) = match error {
        Error::Refused(Refusal::Invalid { name, .. } | Refusal::TooNew { name, .. }) => {
            ("PackageBundle", name.as_str())
        }
        _ => ("PackageBundleController", placement.cluster),
    };
    let obstacles = vec![Obstacle { object: ObjectRef::new(kind, SYSTEM_NAMESPACE, name), problem: String::new() }];
    Finding::Failed(Problem { obstacles, ..error.into() })
}

/// A wait that only a person can end counts as a failure, so that it is stalled unless the rest of their
/// `kubectl apply` or `kubectl delete` ends it soon.
fn held_up(reason: Reason, detail: String, obstacles: Vec<Obstacle>, remedy: Option<&'static str>) -> Finding {
    match remedy {
        Some(remedy) => Finding::Failed(Problem { obstacles, remedy, ..Problem::new(reason, detail) }),
        None => Finding::Waiting(Wait { reason, detail, obstacles, next: Next::Settled }),
    }
}
