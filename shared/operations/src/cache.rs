//! One step for one Cache: keep its pool at its size.

use kube::{ResourceExt, api::DeleteParams};
use podless_core::{Condition, Failure, Next};

use crate::{
    api::{CACHE_KEY_LABEL, CACHE_MODE_ANNOTATION, Cache, CacheSpec, Operation, OperationSpec},
    cache_key,
    expiry::Expiry,
    names,
    run::Run,
    validate,
};

const DEFAULT_SIZE: i32 = 5;

#[derive(Debug)]
struct PoolChange<'a> {
    offer: Vec<&'a Operation>,
    delete: Vec<&'a Operation>,
    create: usize,
}

pub async fn step(run: &mut Run<'_, CacheSpec>) -> Result<Next, Failure> {
    if run.object.is_terminating() {
        run.step.report("Deleting", "");
        return run.rest().await;
    }
    if run.expire(Expiry::of(run.object.spec.expire_time.as_deref(), run.step.now())).await?.is_break() {
        return Ok(Next::Now);
    }
    if let Err(invalid) = validate::operation(&run.object.spec.operation_template, "spec.operationTemplate") {
        return run.refuse("InvalidTemplate", &invalid).await;
    }

    let mut status = run.object.status();
    if status.cache_key.is_empty() {
        status.cache_key = cache_key(&run.object.spec.operation_template.applications);
    }
    status.keep_alive = run.object.spec.pool_size.unwrap_or(DEFAULT_SIZE);
    let (owned, size) = (run.children().await?, usize::try_from(status.keep_alive).unwrap_or_default());
    let PoolChange { offer, delete, create } = plan(&owned, size);
    let (condition, state) =
        if offer.len() == size { (Condition::Ready, "Full") } else { (Condition::Working, "Filling") };
    run.step.report_as(condition, state, &format!("{} of {size} ready", offer.len()));
    for member in owned.iter().filter(|member| offer.len() < size && !member.is_ready()) {
        run.waits_for::<OperationSpec>(&member.name_any(), "");
    }
    // Saved first, so that a member is off the list before it is deleted.
    status.available_caches = offer.into_iter().map(ResourceExt::name_any).collect();
    run.save(status).await?;

    for member in delete {
        // Refused if a Requirement has taken it since it was read.
        run.cluster.delete_unchanged(member, DeleteParams::background()).await?;
    }
    for _ in 0..create {
        run.cluster.create(&new_member(&run.object)).await?;
    }
    Ok(Next::Settled)
}

fn plan(owned: &[Operation], size: usize) -> PoolChange<'_> {
    let members = owned.iter().filter(|member| !member.is_terminating());
    let (mut offer, mut others): (Vec<_>, Vec<_>) = members.partition(|member| member.is_ready());
    if offer.len() > size {
        others.extend(offer.split_off(size));
        return PoolChange { offer, delete: others, create: 0 };
    }
    PoolChange { create: size.saturating_sub(offer.len() + others.len()), offer, delete: Vec::new() }
}

fn new_member(cache: &Cache) -> Operation {
    let key = cache.status().cache_key;
    // A member that expired would be replaced by one that has expired already, without end.
    let spec = OperationSpec { expire_at: None, ..cache.spec.operation_template.clone() };
    let mut member = cache.child(&names::pool_member(&key), spec);
    member.labels_mut().insert(CACHE_KEY_LABEL.into(), names::cut(&key, names::LIMIT).into());
    member.annotations_mut().insert(CACHE_MODE_ANNOTATION.into(), "true".into());
    member
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::OperationPhase,
        api::fixtures::{operation, terminating},
    };

    #[test]
    fn the_pool_moves_towards_its_size() {
        // `r` is ready, `p` is provisioning and `t` is terminating.
        let member = |state| match state {
            'r' => operation("member", "a", OperationPhase::Reconciled),
            'p' => operation("member", "a", OperationPhase::Reconciling),
            _ => terminating(operation("member", "a", OperationPhase::Reconciled)),
        };
        for (members, size, offered_deleted_created) in [
            ("", 5, (0, 0, 5)),
            ("rp", 5, (1, 0, 3)),
            ("rrrrt", 5, (4, 0, 1)),
            ("rrrrr", 5, (5, 0, 0)),
            ("rrrrrp", 5, (5, 0, 0)),
            ("rrrrrrrp", 5, (5, 3, 0)),
            ("rp", 0, (0, 2, 0)),
        ] {
            let owned: Vec<_> = members.chars().map(member).collect();
            let PoolChange { offer, delete, create } = plan(&owned, size);
            assert_eq!((offer.len(), delete.len(), create), offered_deleted_created, "{members} for {size}");
        }
    }
}
