//! What the routes that give lists have in common.

use ogive_model::{Result, ensure};
use ogive_service::operations::{ListOrder, Listing, Page};

use super::request::ApiRequest;
use super::schema::{inputs, outputs};

pub const DEFAULT_LIMIT: usize = 50;
pub const MAX_PAGE: usize = 1000;
/// So many topics or groups with the longest names fit a frame between nodes.
const MAX_WHOLE_LIST: usize = 30_000;

inputs! {
    pub struct ListParameters {
        /// Only names that contain this, in any letter case.
        search: Option<String>,
        /// By name unless given. Numbers sort from the highest.
        sort: Option<Sort>,
        /// Also those that the broker and its tools make.
        system: Option<bool>,
        skip: Option<usize>,
        /// 50 unless given, and at most 1,000.
        limit: Option<usize>,
    }

    pub enum Sort {
        Name,
        Rate,
        Lag,
    }
}

outputs! {
    #[schemars(rename = "{T}List")]
    pub struct Listed<T> {
        /// How many there are, beyond `skip` and `limit`.
        pub total: usize,
        pub items: Vec<T>,
    }
}

impl ListParameters {
    pub fn into_listing(self, request: &ApiRequest) -> Result<Listing> {
        let limit = checked_limit(self.limit, MAX_PAGE)?;
        Ok(Listing {
            search: self.search.unwrap_or_default(),
            with_system: self.system == Some(true),
            order: match self.sort {
                Some(Sort::Name) | None => ListOrder::Name,
                Some(Sort::Rate) => ListOrder::Rate,
                Some(Sort::Lag) => ListOrder::Lag,
            },
            skip: if request.wants_whole_list { 0 } else { self.skip.unwrap_or(0) },
            limit: if request.wants_whole_list { MAX_WHOLE_LIST } else { limit },
        })
    }
}

impl<Item, T: From<Item>> From<Page<Item>> for Listed<T> {
    fn from(page: Page<Item>) -> Self {
        Self { total: page.total, items: page.items.into_iter().map(T::from).collect() }
    }
}

/// The value of a parameter `limit`.
pub fn checked_limit(given: Option<usize>, most: usize) -> Result<usize> {
    let limit = given.unwrap_or(DEFAULT_LIMIT);
    ensure!((1..=most).contains(&limit), Invalid, "limit is from 1 to {most}");
    Ok(limit)
}
