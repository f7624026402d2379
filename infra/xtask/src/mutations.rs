//! The safeguards that `cargo xtask mutate` takes out, and the tests that must then fail.

pub struct Mutation {
    pub safeguard: &'static str,
    pub file: &'static str,
    /// The text to replace, and its replacement.
    pub edit: [&'static str; 2],
    /// The folder of the test program, which has the program's name.
    pub program: &'static str,
    /// The module whose tests run, if not all of them do.
    pub module: Option<&'static str>,
    /// Part of the failure that must follow.
    pub failure: &'static str,
}

const PROTOCOL: &str = "shared/core/src/engine/protocol/mod.rs";
const SIMULATION: &str = "shared/core/tests/simulation";
const WAVES: &str = "shared/rollouts/tests/waves";
const CRASHES: &str = "tests/tests/crashes";

pub const MUTATIONS: [Mutation; 10] = [
    Mutation {
        safeguard: "the dirty flag",
        file: PROTOCOL,
        edit: ["Record { dirty: true, ..record }", "record"],
        program: SIMULATION,
        module: None,
        failure: "lost wake",
    },
    Mutation {
        safeguard: "the due time that a claim sets",
        file: PROTOCOL,
        edit: ["schedule(&mut record, lease.until, Duration::ZERO);", ""],
        program: SIMULATION,
        module: None,
        failure: "lost wake",
    },
    Mutation {
        safeguard: "the timer's step match",
        file: PROTOCOL,
        edit: ["*step != record.step ||", "current.is_none() ||"],
        program: SIMULATION,
        module: None,
        failure: "multiplied timer",
    },
    Mutation {
        safeguard: "the inputs digest",
        file: "shared/core/src/model/inputs.rs",
        edit: ["hex::encode(&digest.finalize()[..16])", "String::new()"],
        program: CRASHES,
        module: Some("packages"),
        failure: "the clean run of Spec(2)",
    },
    Mutation {
        safeguard: "the Package's finalizer",
        file: "shared/packages/src/step/package.rs",
        edit: ["package.finalizers_mut().push(FINALIZER.into())", "drop(package.finalizers())"],
        program: CRASHES,
        module: Some("packages"),
        failure: "the clean run of Gone",
    },
    Mutation {
        safeguard: "the rollout's number in an approval",
        file: "shared/rollouts/src/admin/steer.rs",
        edit: [".filter(|meant| *meant != number)", ".filter(|_| false)"],
        program: WAVES,
        module: Some("model"),
        failure: "breaks rule 1",
    },
    Mutation {
        safeguard: "the removals in a change list",
        file: "shared/rollouts/src/changes/compare.rs",
        edit: ["changes.extend(leaving.iter().filter_map(|old| old.removed_by(order)));", ""],
        program: WAVES,
        module: Some("model"),
        failure: "breaks rule 2",
    },
    Mutation {
        safeguard: "the sparing of what another set is to adopt",
        file: "shared/rollouts/src/rivals.rs",
        edit: [".filter(|spec| spec.adopt)", ".filter(|_| false)"],
        program: WAVES,
        module: Some("model"),
        failure: "breaks rule 3",
    },
    Mutation {
        safeguard: "the check that an undo has nothing to do on a cluster",
        file: "shared/rollouts/src/decide/wave.rs",
        edit: ["rollout.undo.is_some() && has_it", "rollout.undo.is_some() || has_it && false"],
        program: WAVES,
        module: Some("model"),
        failure: "breaks rule 4",
    },
    Mutation {
        safeguard: "the comparison with the newest rollout",
        file: "shared/rollouts/src/admin/apply.rs",
        edit: ["State::Complete if is_same &&", "State::Complete if false &&"],
        program: WAVES,
        module: Some("model"),
        failure: "breaks rule 5",
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> String {
        let text = std::fs::read_to_string(crate::workspace().unwrap().join(path));
        text.unwrap_or_else(|error| panic!("a mutation names {path}: {error}"))
    }

    #[test]
    fn each_mutation_finds_its_text_once() {
        for Mutation { file, edit: [old, _], .. } in MUTATIONS {
            assert_eq!(read(file).matches(old).count(), 1, "`{old}` in {file}");
        }
    }

    #[test]
    fn each_mutation_names_tests_that_run() {
        for Mutation { program, module, .. } in MUTATIONS {
            let main = read(&format!("{program}/main.rs"));
            assert!(module.is_none_or(|module| main.contains(&format!("mod {module};"))), "{module:?} in {program}");
            let tests = module.map_or(main, |module| read(&format!("{program}/{module}.rs")));
            assert!(tests.contains("test]") && !tests.contains("#[ignore"), "{module:?} in {program}");
        }
    }
}
