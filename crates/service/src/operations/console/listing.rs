//! Searching, sorting and paging the lists of topics and of groups.

/// Which part of a list is wanted.
#[derive(Debug, Clone)]
pub struct Listing {
    /// Only names that contain this, in any letter case.
    pub search: String,
    /// Whether the topics and groups that the broker and its tools make are listed too.
    pub with_system: bool,
    /// How the list is sorted.
    pub order: ListOrder,
    /// How many to pass over.
    pub skip: usize,
    /// The most to return.
    pub limit: usize,
}

/// How a list is sorted. Numbers sort from the highest, and equal ones by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListOrder {
    /// By name.
    Name,
    /// By messages a second.
    Rate,
    /// By lag.
    Lag,
}

/// A part of a list.
pub struct Page<T> {
    /// How many items the whole list has.
    pub total: usize,
    /// Those of this part.
    pub items: Vec<T>,
}

/// What an item is sorted by.
pub(super) struct SortKey<'a> {
    pub name: &'a str,
    pub rate: f64,
    pub lag: u64,
}

impl Listing {
    pub(super) fn matches(&self, name: &str) -> bool {
        self.search.is_empty() || name.to_ascii_lowercase().contains(&self.search.to_ascii_lowercase())
    }

    pub(super) fn page<T>(&self, mut items: Vec<T>, key: fn(&T) -> SortKey<'_>) -> Page<T> {
        items.sort_unstable_by(|one, other| {
            let one = key(one);
            let other = key(other);
            let by_number = match self.order {
                ListOrder::Name => std::cmp::Ordering::Equal,
                ListOrder::Rate => other.rate.total_cmp(&one.rate),
                ListOrder::Lag => other.lag.cmp(&one.lag),
            };
            by_number.then_with(|| one.name.cmp(other.name))
        });
        Page { total: items.len(), items: items.into_iter().skip(self.skip).take(self.limit).collect() }
    }
}
