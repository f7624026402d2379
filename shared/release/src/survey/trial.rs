//! Asks the API server what a write would do, where that decides something.

use podless_core::{
    ClusterError,
    cluster::{Reader, Write},
};
use podless_helm::{manifest::ObjectError, object::Object};
use serde_json::Value;

use crate::{
    facts::{Context, Found, Options, Trial},
    rules::{
        claim::{Claim, as_sent, claim, may_recreate},
        compare::{Guess, guess},
        crds::{self, Loss},
        patches,
        refusals::{is_immutable, is_mistyped, needs_client_side},
    },
};

pub async fn run(cluster: &Reader, context: &Context, options: &Options, found: &mut Found) -> Result<(), ObjectError> {
    let claim = claim(context, options, found);
    let is_left = matches!(claim, Claim::LeftOut(_)) || crds::loss(context, options, found) == Loss::StepBack;
    if is_left
        || !found.object.is_served()
        || found.object.reference.name.is_empty()
        || found.live.is_none() && !options.tries_all
    {
        return Ok(());
    }
    let sent = as_sent(context, found);
    match found.live.as_ref().map(|live| guess(context, found, &sent, live)) {
        Some(Guess::Unchanged) => return Ok(()),
        Some(Guess::Changed) if !options.tries_all => return Ok(()),
        _ => {}
    }
    let applied = dry_run(cluster, &sent, Write::Apply(&sent.body)).await?;
    let otherwise = match &applied {
        Ok(_) => None,
        Err(refusal) => try_otherwise(cluster, context, options, (found, &claim), &sent, refusal).await?,
    };
    found.trial = Some(Trial { applied, otherwise });
    Ok(())
}

/// `None` if a step has no other way than the apply that was refused.
async fn try_otherwise(
    cluster: &Reader,
    context: &Context,
    options: &Options,
    (found, claim): (&Found, &Claim),
    sent: &Object,
    refusal: &ClusterError,
) -> Result<Option<Result<Value, ClusterError>>, ObjectError> {
    let is_client_side = needs_client_side(refusal, context.was_client_side);
    if found.live.is_none() && is_client_side || is_immutable(refusal) && may_recreate(options, sent) {
        // An object must not be deleted if its replacement would be refused. It is judged before its name is.
        let created = dry_run(cluster, sent, Write::Create(&sent.body)).await?;
        return Ok(Some(
            created.or_else(|error| if error.is_already_exists() { Ok(sent.body.clone()) } else { Err(error) }),
        ));
    }
    // A dry run cannot make the preparation first, but a client-side patch comes to the same.
    let is_prepared = !is_mistyped(refusal) && patches::preparation(context, found, claim, Some(refusal)).is_some();
    if found.live.is_some() && (is_client_side || is_prepared) {
        return Ok(Some(
            dry_run(cluster, sent, Write::Merge(&patches::client_side(found, &sent.body, refusal))).await?,
        ));
    }
    Ok(None)
}

/// Only the API server's own answer is a verdict. Any other error ends the survey.
async fn dry_run(
    cluster: &Reader,
    object: &Object,
    write: Write<'_>,
) -> Result<Result<Value, ClusterError>, ObjectError> {
    match object.dry_run(cluster, write).await {
        Err(ObjectError::Cluster(refusal @ ClusterError::Api { .. })) => Ok(Err(refusal)),
        other => other.map(Ok),
    }
}
