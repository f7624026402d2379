//! What a reconciler declares that it watches. Routing, inputs, scans and watches all follow from it.

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
};

use super::{Change, Owner};

#[derive(Clone, Debug, PartialEq)]
pub struct Watch {
    pub resource: ApiResource,
    /// `None` watches every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub(crate) label: Option<(&'static str, &'static str)>,
    pub owner_label: Option<String>,
    /// Set by [`Watch::referenced`].
    pub namespace_prefix: Option<String>,
    /// Set by [`Watch::names_start_with`].
    pub name_prefixes: Vec<&'static str>,
    /// Each object of this kind is a key.
    pub reconciled: bool,
    /// Set by [`Watch::unpublished`].
    pub(crate) is_unpublished: bool,
}

impl Watch {
    /// A kind whose objects each get steps of their own.
    pub fn reconciled<K: Resource<DynamicType = ()>>() -> Self {
        Self { reconciled: true, ..Self::input::<K>() }
    }

    /// A kind that steps depend on.
    pub fn input<K: Resource<DynamicType = ()>>() -> Self {
        Self::of(ApiResource::erase::<K>(&()))
    }

    /// A kind whose objects users name in a spec, in the namespaces that start with `prefix`.
    ///
    /// Only [`Cluster::follow`](crate::Cluster::follow) makes one an input, and a scan lists them only where a step
    /// has done so. The same kind may have an ordinary watch as well.
    pub fn referenced<K: Resource<DynamicType = ()>>(prefix: &'static str) -> Self {
        Self { namespace_prefix: Some(prefix.into()), ..Self::input::<K>() }
    }

    pub fn of(resource: ApiResource) -> Self {
        Self {
            resource,
            is_unpublished: false,
            namespace: None,
            name: None,
            label: None,
            owner_label: None,
            namespace_prefix: None,
            name_prefixes: Vec::new(),
            reconciled: false,
        }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Narrows only what the webhook and the audit log send. Watches and scans cannot select by the start of a name.
    pub fn names_start_with(self, prefixes: &[&'static str]) -> Self {
        Self { name_prefixes: prefixes.into(), ..self }
    }

    /// For objects that concern only the key whose step writes them. Those writes are not published as changes.
    pub fn unpublished(self) -> Self {
        Self { is_unpublished: true, ..self }
    }

    pub fn labelled(self, label: &'static str, value: &'static str) -> Self {
        Self { label: Some((label, value)), ..self }
    }

    /// For objects that name their owner in a label, not in an owner reference.
    pub fn owned_by_label(self, label: &'static str) -> Self {
        Self { owner_label: Some(label.into()), ..self }
    }

    pub fn is_referenced(&self) -> bool {
        self.namespace_prefix.is_some()
    }

    pub fn is_kind(&self, group: &str, kind: &str) -> bool {
        self.resource.group == group && self.resource.kind == kind
    }

    /// Whether an object of this kind at that place can be watched; `None` stands for any name.
    pub fn reaches(&self, namespace: &str, name: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|watched| watched == namespace)
            && self.namespace_prefix.as_ref().is_none_or(|prefix| namespace.starts_with(prefix))
            && self.name.as_deref().zip(name).is_none_or(|(watched, name)| watched == name)
    }

    pub(crate) fn covers(&self, change: &Change) -> bool {
        self.is_kind(&change.group, &change.kind) && self.reaches(&change.namespace, change.name.as_deref())
    }

    /// Whether a watch or a scan would be shown this object.
    pub fn selects(&self, meta: &ObjectMeta) -> bool {
        self.reaches(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref())
            && self.label.is_none_or(|(label, value)| label_of(meta, label) == Some(value))
    }

    pub fn owner_of(&self, meta: &ObjectMeta) -> Option<Owner> {
        if let Some(label) = &self.owner_label {
            return Some(Owner::new(label, label_of(meta, label)?));
        }
        let controller = meta.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))?;
        Some(Owner::new(&controller.kind, &controller.name))
    }

    /// The label selector for the watched objects, narrowed to those of `owner` where a label can do that.
    pub fn label_selector(&self, owner: Option<&Owner>) -> Option<String> {
        let narrowed = self.owner_label.as_deref().zip(owner.map(|owner| owner.name.as_str()));
        let terms: Vec<_> =
            self.label.into_iter().chain(narrowed).map(|(label, value)| format!("{label}={value}")).collect();
        (!terms.is_empty()).then(|| terms.join(","))
    }

    pub fn field_selector(&self) -> Option<String> {
        self.name.as_ref().map(|name| format!("metadata.name={name}"))
    }

    /// The change that a write to this object amounts to.
    pub fn change(&self, cluster: &str, meta: &ObjectMeta) -> Change {
        Change {
            cluster: cluster.into(),
            group: self.resource.group.clone(),
            kind: self.resource.kind.clone(),
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone(),
            owner: self.owner_of(meta),
            by: None,
            pending: None,
        }
    }
}

fn label_of<'a>(meta: &'a ObjectMeta, label: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(label).map(String::as_str)
}
