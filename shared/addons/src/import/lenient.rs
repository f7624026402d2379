//! For reading other programs' resources.

/// Declares structs in which every field may be absent.
macro_rules! lenient {
    ($($item:item)*) => {
        $(#[derive(Default, Deserialize)] #[serde(default, rename_all = "camelCase")] $item)*
    };
}

pub(super) use lenient;
