//! The value of `--type`. As in perf, it picks loads or stores. In `mem`, any other word names a type of the program.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeFlag {
    Loads,
    Stores,
    Both,
    /// The name of a struct or class.
    Named(String),
}

impl TypeFlag {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let words: Vec<String> = text.split(',').map(str::to_lowercase).collect();
        let has = |kind: &str| words.iter().any(|word| word == kind);
        match (has("load"), has("store")) {
            (false, false) if !text.trim().is_empty() => Ok(Self::Named(text.trim().to_owned())),
            _ if words.iter().any(|word| word != "load" && word != "store") => {
                Err("give load, store, both, or one type's name")
            }
            (true, false) => Ok(Self::Loads),
            (false, true) => Ok(Self::Stores),
            _ => Ok(Self::Both),
        }
    }

    pub fn name(flag: &Option<Self>) -> Option<&str> {
        match flag {
            Some(Self::Named(name)) => Some(name),
            _ => None,
        }
    }
}
