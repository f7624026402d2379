//! Chooses a pod's node by selectors, node affinity and taints.
//!
//! Resources, ports and the affinity between pods are left out on purpose, so that any chart fits on one node.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Taint, Toleration};
use kube::ResourceExt;

use super::Surroundings;

/// A pod that names another scheduler, or has a scheduling gate, stays as it is.
pub fn is_ours(spec: &PodSpec) -> bool {
    spec.scheduler_name.as_deref().is_none_or(|name| name == "default-scheduler")
        && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
}

/// The name of a node that fits, or else the scheduler's message.
pub fn place(pod: &Pod, spec: &PodSpec, around: &Surroundings) -> Result<String, String> {
    let none = format!("0/{} nodes are available", around.nodes.len());
    if let Some(claim) = around.missing.first() {
        return Err(format!("{none}: {claim}."));
    }
    let (mut fitting, mut objections) = (Vec::new(), BTreeMap::<_, usize>::new());
    for node in around.nodes {
        match objection(spec, node) {
            Some(objection) => *objections.entry(objection).or_default() += 1,
            None => fitting.push(node.name_any()),
        }
    }
    // The hash spreads pods over the nodes, and gives one pod the same answer every time.
    let hash = |node: &String| BuildHasherDefault::<DefaultHasher>::default().hash_one((pod.name_any(), node));
    fitting.into_iter().min_by_key(hash).ok_or_else(|| {
        let counted: Vec<_> =
            objections.iter().map(|(objection, count)| format!("{count} node(s) {objection}")).collect();
        if counted.is_empty() { format!("{none}.") } else { format!("{none}: {}.", counted.join(", ")) }
    })
}

fn objection(spec: &PodSpec, node: &Node) -> Option<String> {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_tolerated = |taint| spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint));
    if let Some(taint) = taints.find(|taint| taint.effect != "PreferNoSchedule" && !is_tolerated(*taint)) {
        return Some(format!(
            "had untolerated taint {{{}: {}}}",
            taint.key,
            taint.value.as_deref().unwrap_or_default()
        ));
    }
    let is_selected = spec.node_selector.iter().flatten().all(|(label, value)| node.labels().get(label) == Some(value));
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let is_allowed =
        required.is_none_or(|required| required.node_selector_terms.iter().any(|term| matches(term, node)));
    (!is_selected || !is_allowed).then(|| "didn't match Pod's node affinity/selector".into())
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |field: &Option<String>, value: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == value);
    let has_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists") || has_value)
}

/// The only field that a term can ask about is the node's name. A term that asks nothing matches no node.
fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let labels = term.match_expressions.iter().flatten().map(|rule| holds(rule, node.labels().get(&rule.key)));
    let fields = term.match_fields.iter().flatten().map(|rule| holds(rule, node.metadata.name.as_ref()));
    labels.chain(fields).reduce(|all, one| all && one).unwrap_or(false)
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.contains(value));
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, limit)| value > limit),
        "Lt" => numbers.is_some_and(|(value, limit)| value < limit),
        _ => false,
    }
}
