//! The origins that an origin with variables in its paths could become.

use std::collections::BTreeMap;

use podless_sets::{Origin, Piece, pieces, variables};
use regex::Regex;

use super::kustomize;
use crate::home::Home;

/// For each path that has variables, the path that it becomes.
pub type Variant = BTreeMap<String, String>;
/// The value of each variable, by how it is written.
type Bindings = BTreeMap<String, String>;

/// Every variant whose files exist. An origin without variables has one, which is empty.
pub fn all(origin: &Origin, home: Home<'_>) -> Result<Vec<Variant>, String> {
    let mut all = vec![(Variant::new(), Bindings::new())];
    for template in origin.paths().filter(|path| variables(path).next().is_some()) {
        let mut paths = home.candidates(template)?;
        // Other things lie beside overlays and charts, such as a README.
        paths.retain(|path| {
            home.beside(path).is_ok_and(|path| match (&origin.kustomize, &origin.chart) {
                (Some(_), _) => kustomize::file_in(&path).is_some(),
                (_, Some(_)) => path.join("Chart.yaml").is_file() || path.extension().is_some_and(|it| it == "tgz"),
                _ => {
                    path.is_dir()
                        || path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|ours| it == *ours))
                }
            })
        });
        let bound = bind(template, paths);
        let extend = |(variant, known): &(Variant, Bindings)| {
            let fitting = bound
                .iter()
                .filter(|(_, new)| new.iter().all(|(name, it)| known.get(name).is_none_or(|old| old == it)));
            let longer = fitting.map(|(path, new)| {
                (
                    variant.clone().into_iter().chain([(template.clone(), path.clone())]).collect(),
                    known.clone().into_iter().chain(new.clone()).collect(),
                )
            });
            longer.collect::<Vec<_>>()
        };
        all = all.iter().flat_map(extend).collect();
    }
    Ok(all.into_iter().map(|(variant, _)| variant).collect())
}

pub fn apply(variant: &Variant, origin: &Origin) -> Origin {
    let Ok(origin) =
        origin.with_paths(|path| Ok::<_, std::convert::Infallible>(variant.get(path).unwrap_or(path).clone()));
    origin
}

/// Each path with the values that give it, so that the paths of one list are combined only where they agree.
fn bind(template: &str, paths: Vec<String>) -> Vec<(String, Bindings)> {
    let part = |piece| if let Piece::Text(text) = piece { regex::escape(text) } else { "([^/]*)".into() };
    let pattern = Regex::new(&format!("^{}$", pieces(template).into_iter().map(part).collect::<String>())).ok();
    let bound = |path: String| {
        let found = pattern.as_ref()?.captures(&path)?;
        let values = found.iter().skip(1).flatten().map(|it| it.as_str().to_owned());
        let bindings = variables(template).map(|it| it.written.to_owned()).zip(values).collect();
        Some((path, bindings))
    };
    paths.into_iter().filter_map(bound).collect()
}
