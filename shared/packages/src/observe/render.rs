//! Has Helm render the install or the upgrade that is next, as a dry run.

use jiff::Timestamp;
use podless_helm::{
    chart::{self, Chart},
    command::Apply,
    manifest::{self, ObjectError, hook_events, identity},
    patches,
    records::{Content, History, OBJECTS_LABEL},
    values::to_file,
};
use podless_sets::package::CrdPolicy;
use serde_json::Value;

use super::{Depth, Observed, Observer, Purpose, ReleaseState, preview::holds_data};
use crate::{
    anywhere::Anywhere,
    config::SOURCE_REGISTRY,
    error::{Conflict, Error, SpecError},
    resolve::Desired,
};

#[derive(Debug, Default)]
pub struct Rendering {
    /// The values file that it was made from.
    pub values: String,
    /// The manifest's objects, and then the hooks.
    pub objects: Vec<Value>,
    /// Whether they differ from what Helm would render.
    pub is_edited: bool,
}

impl Observer<'_> {
    /// Adds what an install or an upgrade needs: a place for the release, the chart's CRDs, and the preview.
    pub(super) async fn look_ahead(
        &mut self,
        observed: &mut Observed,
        desired: &Desired,
        depth: Depth,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (config, chart) = (desired.config()?, self.chart(desired).await?);
        let identity = chart.identity().map_err(|source| self.loading(source))?;
        if self.cache.history.newest().is_none() {
            observed.release = self.claim(desired, &chart, now).await?;
            if !matches!(observed.release, ReleaseState::Absent) {
                return Ok(());
            }
        }
        let history = self.cache.history.clone();
        let base = history.base().filter(|_| !history.needs_install());
        if let Some(base) = base {
            let installed = self.content(base).await?.chart.metadata.name.clone();
            if installed != identity.name {
                observed.release = ReleaseState::Foreign(Conflict::OtherChart { installed, desired: identity.name });
                return Ok(());
            }
        }

        // A chart may have objects of its own CRDs' kinds, so it is rendered only once those are applied.
        if depth == Depth::Crds && self.package.spec.crds != Some(CrdPolicy::Skip) {
            let files = chart::crds::enabled(&chart.archive, config.as_given()).map_err(|cause| self.loading(cause))?;
            observed.crds = self.crd_changes(&files.join("\n---\n")).await?;
            observed.crds.retain(|crd| crd.live.is_none() || self.package.spec.crds != Some(CrdPolicy::Create));
            if !observed.crds.is_empty() {
                observed.preview = self.preview_of(Some(identity));
                return Ok(());
            }
        }

        let (values, content) = match self.render_desired(desired, &chart).await {
            // Helm reads the old manifest only once the new one has passed.
            Err(Error::Helm { source, .. })
                if source.says("from current release manifest")
                    && let Some(base) = base =>
            {
                observed.release = ReleaseState::Obsolete(self.with_served_versions(base).await?.into_iter().collect());
                return Ok(());
            }
            rendered => rendered?,
        };
        let (mut objects, mut hooks) = self.patched(&content)?;
        let is_edited = !self.package.spec.patches.is_empty()
            | self.keep_generated(desired, &chart, &values, [&mut objects, &mut hooks]).await?
            | self.keep_namespace([&mut objects, &mut hooks]).await?;
        let verb = if base.is_some() { "upgrade" } else { "install" };
        let runs_now = |hook: &&Value| hook_events(hook).any(|event| event.contains(verb));
        let at_risk = hooks.iter().filter(runs_now).filter(|hook| holds_data(hook)).cloned().collect();
        observed.preview = self.preview(Some(identity), objects.clone(), at_risk, base).await?;
        objects.extend(hooks);
        observed.rendering = Rendering { values, objects, is_edited };
        Ok(())
    }

    async fn render_desired(&mut self, desired: &Desired, chart: &Chart) -> Result<(String, Content), Error> {
        let (given, on_anywhere) = (desired.config()?.as_given(), Anywhere::is_in(&*self.system_secrets().await?));
        let added = desired.injection.add_to(given, &chart.schema, on_anywhere);
        let values = to_file(&added);
        match self.render(chart, &values).await {
            // Only Helm can read a schema that refers to another, so only it can tell that our values are unwelcome.
            Err(Error::Helm { source, .. })
                if chart.schema.is_partial && (source.says(SOURCE_REGISTRY) || source.says("imagePullSecrets")) =>
            {
                Ok((to_file(given), self.render(chart, &to_file(given)).await?))
            }
            rendered => Ok((values, rendered?)),
        }
    }

    async fn render(&self, chart: &Chart, values: &str) -> Result<Content, Error> {
        self.render_in(&self.cache.history, chart, values).await
    }

    async fn render_in(&self, history: &History, chart: &Chart, values: &str) -> Result<Content, Error> {
        let (is_install, target) =
            (history.needs_install() || self.cache.purpose == Purpose::PlanAhead, self.target(history)?);
        let apply = Apply { is_install, archive: &chart.archive, values: values.into(), ..Apply::default() };
        // A patch may delete an object whose kind is not served, or give it another version.
        let may_lack_kinds = self.cache.purpose != Purpose::Step || !self.package.spec.patches.is_empty();
        let rendered = match self.helm.render(&target, &apply).await {
            Err(error)
                if may_lack_kinds && error.says("ensure CRDs are installed") && !error.says("current release") =>
            {
                self.helm.render_unchecked(&target, &apply, true).await
            }
            rendered => rendered,
        };
        let doing = if apply.is_install { "installing" } else { "upgrading" };
        rendered.map_err(|source| Error::Helm { doing, release: history.release.clone(), source })
    }

    /// For a plan: the objects and the hooks of one more rendering. Without `looks_up`, it knows nothing of the cluster's objects.
    pub async fn render_again(&self, chart: &Chart, values: &str, looks_up: bool) -> Result<Vec<Value>, Error> {
        let history = &self.cache.history;
        let content = if looks_up {
            self.render(chart, values).await?
        } else {
            let is_install = history.needs_install() || self.cache.purpose == Purpose::PlanAhead;
            let apply = Apply { is_install, archive: &chart.archive, values: values.into(), ..Apply::default() };
            let rendered = self.helm.render_unchecked(&self.target(history)?, &apply, false).await;
            rendered.map_err(|source| Error::Helm { doing: "rendering", release: history.release.clone(), source })?
        };
        Ok(<[_; 2]>::from(self.patched(&content)?).concat())
    }

    /// The manifest's objects, and the hooks.
    fn parse(&self, content: &Content) -> Result<(Vec<Value>, Vec<Value>), Error> {
        let parsed = [&content.manifest, &content.hook_manifests()].map(|text| {
            let objects = manifest::parse(text)?;
            // Helm would find this out only halfway through applying them.
            match objects.iter().find(|body| body["kind"].is_string() && manifest::text(&body["apiVersion"]).is_empty())
            {
                Some(body) => Err(ObjectError::NoApiVersion(self.mask().name(&identity(body, "")[1..].join(" ")))),
                None => Ok(objects),
            }
        });
        let [objects, hooks] =
            parsed.map(|parsed| parsed.map_err(|source| self.objects_error("reading the manifest", source)));
        Ok((objects?, hooks?))
    }

    /// Like [`Self::parse`], with `spec.patches` applied.
    fn patched(&self, content: &Content) -> Result<(Vec<Value>, Vec<Value>), Error> {
        let (objects, hooks) = self.parse(content)?;
        if self.package.spec.patches.is_empty() {
            return Ok((objects, hooks));
        }
        // A patch may make a hook of an object, or the reverse.
        let patched = self.patch([objects, hooks].concat())?.into_iter().filter(|body| !body.is_null());
        Ok(patched.partition(|body| hook_events(body).next().is_none()))
    }

    fn patch(&self, objects: Vec<Value>) -> Result<Vec<Value>, SpecError> {
        patches::apply(&self.package.spec.patches, objects).map_err(|refusal| {
            let object = refusal.object.map(|object| self.mask().name(&object));
            patches::Refusal { object, ..refusal }.into()
        })
    }

    /// Whether someone else's revision has all that `spec.patches` would change. Hooks are not live, and do not count.
    ///
    /// A patch cannot be tried on the stored manifest, since one that appends to a list would append again.
    pub(super) async fn is_patched(&self, stored: &Content, chart: &Chart) -> Result<bool, Error> {
        let place = History::new(&stored.namespace, self.package.release_name(), Vec::new());
        let (objects, hooks) = self.parse(&self.render_in(&place, chart, &to_file(&stored.config)).await?)?;
        let patched = self.patch([objects.clone(), hooks].concat())?;
        // Flux may have put a digest into the version, which a label has after an underscore.
        let (ours, theirs) =
            (&chart.identity().map_err(|it| self.loading(it))?.version, &stored.chart.metadata.version);
        let kept = stored.manifest.replace(theirs, ours).replace(&theirs.replace('+', "_"), &ours.replace('+', "_"));
        let kept = manifest::parse(&kept).map_err(|source| self.objects_error("reading the manifest", source))?;
        Ok(objects.iter().zip(&patched).all(|(plain, patched)| {
            let wanted = identity(if patched.is_null() { plain } else { patched }, "");
            let kept = kept.iter().find(|body| identity(body, "") == wanted);
            let is_hook = hook_events(patched).next().is_some();
            patches::is_applied(plain, if is_hook { &Value::Null } else { patched }, kept.unwrap_or(&Value::Null))
        }))
    }

    /// A retry keeps the passwords and certificates that the failed attempt generated, which may be in use already.
    ///
    /// Whatever differs between two renderings is generated. Returns whether anything was.
    async fn keep_generated(
        &mut self,
        desired: &Desired,
        chart: &Chart,
        values: &str,
        rendered: [&mut Vec<Value>; 2],
    ) -> Result<bool, Error> {
        let attempt =
            self.cache.history.newest().filter(|newest| newest.is_ours() && newest.status() == "failed").cloned();
        let Some(attempt) = attempt else { return Ok(false) };
        let first_try = self.content(&attempt).await?;
        let first_try = <[_; 2]>::from(self.parse(&first_try)?);
        if !self.is_desired(&attempt, desired).await? || rendered.iter().zip(&first_try).all(|(now, then)| *now == then)
        {
            return Ok(false);
        }
        let (second, first_try) =
            (<[_; 2]>::from(self.patched(&self.render(chart, values).await?)?).concat(), first_try.concat());
        let mut is_edited = false;
        for object in rendered.into_iter().flatten() {
            let [again, kept] =
                [&second, &first_try].map(|all| all.iter().find(|it| identity(it, "") == identity(object, "")));
            let Some((again, kept)) = again.zip(kept) else { continue };
            for path in json_patch::diff(object, again).iter().map(|change| change.path().to_string()) {
                if let Some((field, value)) = object.pointer_mut(&path).zip(kept.pointer(&path)) {
                    field.clone_from(value);
                    is_edited = true;
                }
            }
        }
        Ok(is_edited)
    }

    /// The original controller put objects that name no namespace into its own. Moving them would lose their data.
    async fn keep_namespace(&mut self, rendered: [&mut Vec<Value>; 2]) -> Result<bool, Error> {
        let history = self.cache.history.clone();
        let elsewhere = history.recent().last().map(|newest| newest.label(OBJECTS_LABEL));
        let Some(elsewhere) = elsewhere.filter(|it| !it.is_empty() && *it != history.namespace) else {
            return Ok(false);
        };
        for body in rendered.into_iter().flatten() {
            let located = self.locate_objects(vec![body.clone()]).await?;
            if located.first().is_some_and(podless_helm::manifest::Object::takes_default_namespace) {
                body["metadata"]["namespace"] = elsewhere.into();
            }
        }
        Ok(true)
    }
}
