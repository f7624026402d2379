//! Reads what a plan needs. It has only a [`Reader`], so it cannot write.

use std::{collections::BTreeMap, sync::Arc};

use podless_core::cluster::Reader;
use podless_helm::{
    chart::Identity,
    manifest::{self, CRD, identity, is_helm_manager, items, text},
    object::{Discovery, all},
    records::{Content, History, Mark, Revision, Status},
};
use serde_json::Value;

use crate::{
    attempt::{Attempt, HookSlot},
    error::Error,
    facts::{Context, Found, Options, Survey},
    gitops::Managers,
    progress::{Progress, Verb, dropped_by},
    rules::{
        claim::{Claim, claim},
        crds::{self, Loss},
        kinds::holds_data,
    },
};

mod dropped;
mod trial;
mod usage;

pub struct Surveyor<'a> {
    pub cluster: &'a Reader,
    pub discovery: &'a mut Discovery,
    pub history: &'a History,
    pub options: &'a Options,
}

/// A revision whose objects may be live.
struct Earlier<'a> {
    revision: &'a Revision,
    content: Arc<Content>,
    /// Whether the live objects are its own, as far as nothing has failed since.
    is_deployed: bool,
}

/// The objects of earlier revisions' hooks, each with whether that revision has run it.
struct EarlierHooks {
    namespace: String,
    runs: BTreeMap<[String; 4], bool>,
}

impl EarlierHooks {
    fn of(earlier: &[Earlier<'_>], namespace: &str) -> Result<Self, Error> {
        let mut hooks = Self { namespace: namespace.into(), runs: BTreeMap::new() };
        for hook in earlier.iter().flat_map(|it| &it.content.hooks) {
            for body in manifest::parse(&hook.manifest)? {
                let key = hooks.key(&body);
                *hooks.runs.entry(key).or_default() |= hook.last_run().is_some();
            }
        }
        Ok(hooks)
    }

    fn key(&self, body: &Value) -> [String; 4] {
        identity(body, &self.namespace).map(String::from)
    }

    fn has(&self, body: &Value) -> bool {
        self.runs.contains_key(&self.key(body))
    }

    fn has_run(&self, body: &Value) -> bool {
        self.runs.get(&self.key(body)) == Some(&true)
    }
}

impl<'a> Surveyor<'a> {
    /// The attempt that has left the newest revision unfinished, whether podless or a Helm that was killed began it.
    pub async fn unfinished(&mut self, newest: &Revision) -> Result<Attempt, Error> {
        let (content, mut has_written) = (newest.content(self.cluster).await?, false);
        if !Progress::is_on(newest) && !content.hooks.is_empty() {
            let mut found = self.locate(content.objects()?.to_vec()).await?;
            self.read_live(found.iter_mut()).await?;
            let entries =
                found.iter().filter_map(|it| it.live.as_ref()).flat_map(|it| items(&it["metadata"]["managedFields"]));
            let mut times = entries.filter(|it| is_helm_manager(text(&it["manager"]))).map(|it| text(&it["time"]));
            has_written = times.any(|time| time.parse().is_ok_and(|time: jiff::Timestamp| time >= newest.created_at()));
        }
        Ok(Attempt::unfinished(newest, content, has_written)?)
    }

    pub async fn attempt(&mut self, attempt: &Attempt) -> Result<Survey, Error> {
        self.survey(attempt, attempt.is_resumed() && !self.options.tries_all).await
    }

    /// Reads the objects even if a hook is left, which then is one that a safeguard skips.
    pub(crate) async fn after_hooks(&mut self, attempt: &Attempt) -> Result<Survey, Error> {
        self.survey(attempt, false).await
    }

    /// With `waits_for_hooks`, the objects are not read while a hook is left to run before them.
    async fn survey(&mut self, attempt: &Attempt, waits_for_hooks: bool) -> Result<Survey, Error> {
        let (verb, (before, after)) = (attempt.verb(), attempt.verb().events());
        let skips_hooks = self.options.skips_hooks && verb != Verb::Test;
        let mut slots =
            if attempt.progress.is_applied || skips_hooks { Vec::new() } else { attempt.slots_left(before)? };
        let is_in_hooks = waits_for_hooks && !slots.is_empty();
        let has_objects = verb != Verb::Test && !attempt.progress.is_applied && !is_in_hooks;
        slots.extend(
            after.filter(|_| !skips_hooks).map(|event| attempt.slots_left(event)).transpose()?.into_iter().flatten(),
        );
        let is_surveyed = |slot: &HookSlot| self.options.tries_all || holds_data(&slot.body);
        let needs_earlier = has_objects || slots.iter().any(|slot| is_surveyed(slot) || !attempt.is_resumed());
        let earlier = if needs_earlier { self.earlier(Some(attempt)).await? } else { Vec::new() };
        let earlier_hooks = EarlierHooks::of(&earlier, &self.history.namespace)?;
        // A hook that has not run before may have the name of someone's object. That is looked at before the first write.
        let is_new = |slot: &HookSlot| !attempt.is_resumed() && !earlier_hooks.has_run(&slot.body);
        slots.retain(|slot| (is_surveyed(slot) || is_new(slot)) && slot.body["metadata"]["name"].is_string());

        let chart = (verb != Verb::Uninstall).then(|| attempt.content.chart());
        let context = Context {
            began: attempt.began,
            yielded: attempt.progress.yielded.clone(),
            ..self.context(chart, &earlier)
        };
        let mut hooks = self.locate(slots.iter().map(|slot| slot.body.clone()).collect()).await?;
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        if has_objects {
            if verb != Verb::Uninstall {
                wanted = self.locate(attempt.content.objects()?.to_vec()).await?;
            }
            let crds = self.options.crds.iter().filter(|_| verb == Verb::Uninstall);
            let others: Vec<_> = attempt.progress.leftovers.iter().chain(crds).cloned().collect();
            unwanted = self.add_earlier(&mut wanted, &earlier, &others).await?;
        }
        self.read_live(wanted.iter_mut().chain(&mut unwanted).chain(&mut hooks)).await?;
        note_writers(wanted.iter_mut().chain(&mut unwanted).chain(&mut hooks), &earlier);
        for found in &mut wanted {
            found.was_hook = earlier_hooks.has(&found.object.body);
        }
        for found in &mut hooks {
            found.has_run = earlier_hooks.has_run(&found.object.body);
        }
        self.read_usage(&context, wanted.iter_mut().chain(&mut hooks)).await?;
        self.read_managers(&context, &mut wanted).await?;
        self.read_dropped(&context, &mut unwanted).await?;
        all(wanted.iter_mut().map(|found| trial::run(self.cluster, &context, self.options, found)).collect()).await?;
        let hooks = slots.iter().map(|slot| slot.id).zip(hooks).collect();
        Ok(Survey { context, has_objects, wanted, unwanted, hooks })
    }

    /// For the objects of the chart's `crds/`, which the options hold.
    pub async fn crds(&mut self, chart: Identity) -> Result<Survey, Error> {
        let earlier = self.earlier(None).await?;
        let (context, located) = (self.context(Some(chart), &earlier), self.locate(self.options.crds.clone()).await?);
        // Two subcharts may have the same CRD, and the last copy is the one that would remain.
        let mut wanted: Vec<_> =
            located.into_iter().map(|it| (it.object.key(), it)).collect::<BTreeMap<_, _>>().into_values().collect();
        self.read_live(wanted.iter_mut()).await?;
        note_writers(wanted.iter_mut(), &earlier);
        self.read_usage(&context, wanted.iter_mut()).await?;
        if self.options.adopts {
            self.read_managers(&context, &mut wanted).await?;
        }
        Ok(Survey { context, has_objects: true, wanted, ..Survey::default() })
    }

    /// For what is left of a release that has no attempt to make: `bodies` name its objects.
    pub async fn remains(&mut self, bodies: &[Value]) -> Result<Survey, Error> {
        let (context, earlier) = (self.context(None, &[]), self.with_contents(&self.history.revisions, None).await?);
        let mut unwanted = self.add_earlier(&mut [], &earlier, bodies).await?;
        self.read_live(unwanted.iter_mut()).await?;
        self.read_dropped(&context, &mut unwanted).await?;
        Ok(Survey { context, has_objects: true, unwanted, ..Survey::default() })
    }

    /// For the objects that the newest revision has dropped, and that are not deleted yet.
    pub async fn dropped(&mut self, newest: &Revision) -> Result<Survey, Error> {
        let context = self.context(Some(newest.content(self.cluster).await?.chart()), &[]);
        let mut unwanted = self.locate(dropped_by(newest)).await?;
        self.read_live(unwanted.iter_mut()).await?;
        self.read_dropped(&context, &mut unwanted).await?;
        Ok(Survey { context, has_objects: true, unwanted, ..Survey::default() })
    }

    async fn earlier(&self, attempt: Option<&Attempt>) -> Result<Vec<Earlier<'a>>, Error> {
        let (history, mut recent) = (self.history, self.history.recent());
        if attempt.is_some_and(|attempt| attempt.verb() == Verb::Uninstall) {
            // As in Helm, an uninstall goes by the newest revision. Any older one may have left objects too.
            return self.with_contents(&history.revisions, history.newest()).await;
        }
        // An attempt that is resumed has the newest record itself.
        if attempt.is_some_and(|attempt| attempt.is_resumed() && attempt.verb().makes_revision()) {
            recent = &recent[..recent.len().saturating_sub(1)];
        }
        self.with_contents(recent, recent.iter().rfind(|revision| revision.status() == Status::Deployed)).await
    }

    async fn with_contents(
        &self,
        revisions: &'a [Revision],
        deployed: Option<&Revision>,
    ) -> Result<Vec<Earlier<'a>>, Error> {
        let contents = all(revisions.iter().map(|revision| revision.content(self.cluster)).collect()).await?;
        let is_deployed = |revision: &Revision| deployed.map(Revision::number) == Some(revision.number());
        let earlier = |(revision, content)| Earlier { revision, content, is_deployed: is_deployed(revision) };
        Ok(revisions.iter().zip(contents).map(earlier).collect())
    }

    fn context(&self, chart: Option<Identity>, earlier: &[Earlier<'_>]) -> Context {
        Context {
            namespace: self.history.namespace.clone(),
            release: self.history.release.clone(),
            chart,
            is_adopted: earlier.iter().any(|it| it.revision.is(Mark::Adopted)),
            was_client_side: earlier.iter().any(|it| it.is_deployed && !it.content.is_server_side()),
            has_failures: earlier.iter().any(|it| !it.is_deployed),
            holds_jobs: earlier.iter().any(|it| it.is_deployed && it.revision.holds_jobs()),
            began: None,
            is_new: self.history.revisions.is_empty(),
            yielded: Vec::new(),
        }
    }

    async fn locate(&mut self, bodies: Vec<Value>) -> Result<Vec<Found>, Error> {
        let objects = self.discovery.locate(self.cluster, bodies, &self.history.namespace).await?;
        Ok(objects.into_iter().map(|object| Found { object, ..Found::default() }).collect())
    }

    /// Notes on each wanted object how earlier revisions rendered it, and returns the objects that only they have.
    async fn add_earlier(
        &mut self,
        wanted: &mut [Found],
        earlier: &[Earlier<'_>],
        leftovers: &[Value],
    ) -> Result<Vec<Found>, Error> {
        let mut known: BTreeMap<_, _> = wanted.iter_mut().map(|found| (found.object.key(), found)).collect();
        let (mut unwanted, mut outlines) = (BTreeMap::<_, Found>::new(), leftovers.to_vec());
        for Earlier { revision, content, is_deployed } in earlier {
            outlines.extend(Progress::of(revision).into_iter().flat_map(|progress| progress.leftovers));
            outlines.extend(dropped_by(revision));
            for Found { object, .. } in self.locate(content.objects()?.to_vec()).await? {
                let found = if let Some(found) = known.get_mut(&object.key()) {
                    &mut **found
                } else {
                    let found = unwanted.entry(object.key()).or_default();
                    found.object = object.clone();
                    found
                };
                if *is_deployed {
                    found.deployed = Some(object.body);
                } else {
                    found.attempted.push(object.body);
                }
            }
        }
        for found in self.locate(outlines).await?.into_iter().filter(|found| !known.contains_key(&found.object.key())) {
            unwanted.entry(found.object.key()).or_insert(found);
        }
        Ok(unwanted.into_values().collect())
    }

    async fn read_live(&self, found: impl Iterator<Item = &mut Found>) -> Result<(), Error> {
        let found: Vec<_> = found.collect();
        let lives = all(found.iter().map(|found| found.object.live(self.cluster)).collect()).await?;
        found.into_iter().zip(lives).for_each(|(found, live)| found.live = live);
        Ok(())
    }

    async fn read_usage(&mut self, context: &Context, found: impl Iterator<Item = &mut Found>) -> Result<(), Error> {
        let losing: Vec<_> = found.filter(|found| crds::loss(context, self.options, found) == Loss::IfUnused).collect();
        for found in losing {
            let Some(live) = &found.live else { continue };
            found.in_use = usage::of_what_is_lost(self.cluster, live, &found.object.body).await?;
        }
        Ok(())
    }

    async fn read_managers(&mut self, context: &Context, wanted: &mut [Found]) -> Result<(), Error> {
        let is_taken =
            |found: &&mut Found| matches!(claim(context, self.options, found), Claim::FromGitOps | Claim::FromOthers);
        let taken: Vec<_> = wanted.iter_mut().filter(is_taken).collect();
        if !taken.is_empty() {
            let managers = Managers::read(self.cluster, self.discovery).await?;
            for found in taken {
                found.manager = found.live.as_ref().and_then(|live| managers.of_object(live));
            }
        }
        Ok(())
    }
}

fn note_writers<'a>(found: impl Iterator<Item = &'a mut Found>, earlier: &[Earlier<'_>]) {
    let recent = std::cell::LazyCell::new(|| {
        earlier.iter().map(|it| (it.content.chart(), it.content.crds())).collect::<Vec<_>>()
    });
    for found in found.filter(|found| found.kind() == CRD) {
        found.written_by = found.live.as_ref().and_then(|live| crds::writer(live, || &recent[..]));
    }
}
