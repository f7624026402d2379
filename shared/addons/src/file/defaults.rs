//! Gives an add-on those of the file's `defaults` that can apply to it, and puts its name into its paths.

use super::shape::Checked;

/// These say what is installed, and an add-on that has one takes none of the others.
const SOURCES: [&str; 3] = ["chart", "manifests", "kustomize"];
const OF_CHARTS: [&str; 6] = ["repository", "version", "values", "valuesFiles", "valuesFrom", "integers"];
const OF_KUSTOMIZE: [&str; 2] = ["kustomization", "substitute"];
const OF_VALUES: [&str; 2] = ["values", "valuesFiles"];

/// An add-on's own fields, with the defaults that it lacks.
pub struct Completed {
    pub fields: Checked,
    /// The `values` and `valuesFiles` of the defaults, which come before its own.
    pub first_values: Option<Checked>,
}

pub fn apply(defaults: Option<&Checked>, name: &str, mut own: Checked) -> Completed {
    let mut first_values = None;
    if let Some(mut defaults) = defaults.cloned() {
        let source = SOURCES.into_iter().find_map(|field| Some((field, own.get(field)?)));
        let (has_source, has_clusters) = (source.is_some(), own.get("clusters").is_some());
        let source = source.or_else(|| SOURCES.into_iter().find_map(|field| Some((field, defaults.get(field)?))));
        let (kind, chart) =
            source.map_or(("chart", String::new()), |(kind, it)| (kind, it.text().unwrap_or_default().into()));
        let is_needed = defaults.list("dependsOn").iter().any(|need| need.text() == Some(name));
        defaults.retain(|field| match field {
            "clusters" => !has_clusters,
            "dependsOn" => !is_needed,
            _ if SOURCES.contains(&field) => !has_source,
            _ if OF_KUSTOMIZE.contains(&field) => kind == "kustomize",
            _ if OF_CHARTS.contains(&field) && kind != "chart" => false,
            // An address or a path names its chart alone, as it does in an override.
            "repository" => !chart.contains('/') && !chart.starts_with('.'),
            "version" => chart.starts_with("oci://") || !chart.contains('/') && !chart.starts_with('.'),
            _ => true,
        });
        first_values = Some(named(defaults.clone(), name));
        defaults.retain(|field| !OF_VALUES.contains(&field));
        own.fill_from(&defaults);
    }
    Completed { fields: named(own, name), first_values }
}

/// `${addon.name}` is the same on every cluster, so a path that has no other variable names just one file.
fn named(mut addon: Checked, name: &str) -> Checked {
    let paths = [&["chart"][..], &["manifests"], &["kustomize"], &["valuesFiles"], &["valuesFiles", "path"]];
    for field in paths.into_iter().chain([&["namespace"][..], &["releaseName"]]) {
        for start in [&[][..], &["overrides"]] {
            addon.edit(&[start, field].concat(), &|text| text.replace("${addon.name}", name));
        }
    }
    addon
}
