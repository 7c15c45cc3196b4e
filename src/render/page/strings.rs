//! The texts of the page's data. Each is stored once, and all together within one budget.

use foldhash::HashMap;

use crate::render::html::embedded_json;
use crate::render::names::{printable, shorten};

/// With this (1.9 MB), and the limits on the numbers and on the tables, no page passes 5 MB.
const MOST_BYTES: usize = 1_900_000;
const MOST_NAME_CHARACTERS: usize = 300;
/// It stands for every text that came after the budget was spent.
const NO_ROOM: &str = "(no room for this name)";

pub(super) struct Strings {
    texts: Vec<String>,
    places: HashMap<String, usize>,
    bytes: usize,
    limit_bytes: usize,
}

impl Strings {
    pub fn new() -> Self {
        Self { texts: vec![NO_ROOM.into()], places: HashMap::default(), bytes: 0, limit_bytes: 0 }
    }

    /// Lets the next part of the page use the budget up to this part of it.
    pub fn allow(&mut self, share: f64) {
        self.limit_bytes = (share * MOST_BYTES as f64) as usize;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.limit_bytes
    }

    /// The place of a name, on one line and of a bounded length.
    pub fn name(&mut self, name: &str) -> usize {
        self.place(name, || shorten(&printable(name), MOST_NAME_CHARACTERS).into_owned())
    }

    /// The place of a text that is bounded already.
    pub fn text(&mut self, text: &str) -> usize {
        self.place(text, || text.into())
    }

    fn place(&mut self, key: &str, text: impl FnOnce() -> String) -> usize {
        if let Some(&place) = self.places.get(key) {
            return place;
        } else if self.is_full() {
            return 0;
        }
        let text = text();
        self.bytes += embedded_json(&text).len() + 1;
        self.texts.push(text);
        self.places.insert(key.into(), self.texts.len() - 1);
        self.texts.len() - 1
    }

    pub fn into_texts(self) -> Vec<String> {
        self.texts
    }
}
