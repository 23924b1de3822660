//! Answers with a list: filtered by name, sorted, cut to a page and to some columns, as the query asks.

pub(super) mod report;

use std::cmp::Ordering;
use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::error::{ApiError, Result};
use super::extract::{Query, switch};
use crate::core::{Pattern, Work};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 200;

/// The most work for matching a pattern against all the names of a list, in units of about 100 ns.
const MAX_FILTER_WORK: u64 = 50_000_000;

/// Something that is listed.
pub(super) trait Row: Serialize + Send + 'static {
    /// Its virtual host and its name, which give the default order. Filters look at the name.
    fn key(&self) -> (&str, &str);

    /// What a search looks at beside the name.
    fn terms(&self) -> &str {
        ""
    }

    /// A field that is cheap to get. Building each row's whole JSON would be most of a sort's cost.
    fn field(&self, _name: &str) -> Option<Value> {
        None
    }
}

impl Row for Value {
    fn key(&self) -> (&str, &str) {
        let text = |field| self.get(field).and_then(Value::as_str);
        let name = ["name", "user", "source"].into_iter().find_map(text);
        (text("vhost").unwrap_or_default(), name.unwrap_or_default())
    }
}

/// A row whose JSON is built only when it is needed, since JSON takes many times the memory of a view.
pub(super) struct LazyRow {
    vhost: Arc<str>,
    name: Arc<str>,
    terms: String,
    json: Box<dyn Fn() -> Value + Send>,
}

impl LazyRow {
    pub(super) fn new(
        vhost: Arc<str>,
        name: Arc<str>,
        json: impl Fn() -> Value + Send + 'static,
    ) -> Self {
        let json = Box::new(json);
        Self {
            vhost,
            name,
            terms: String::new(),
            json,
        }
    }

    pub(super) fn found_by(self, terms: String) -> Self {
        Self { terms, ..self }
    }
}

impl Serialize for LazyRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.json)().serialize(serializer)
    }
}

impl Row for LazyRow {
    fn key(&self) -> (&str, &str) {
        (&self.vhost, &self.name)
    }

    fn terms(&self) -> &str {
        &self.terms
    }
}

/// Some rows, cut to a listing's columns one at a time as they are written.
struct Items<'a, R>(&'a Listing, &'a [&'a R]);

impl<R: Row> Serialize for Items<'_, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(listing, rows) = self;
        if listing.columns.is_empty() {
            return rows.serialize(serializer);
        }
        serializer.collect_seq(rows.iter().map(|row| listing.columns_of(json!(row))))
    }
}

#[derive(Serialize)]
struct Page<T> {
    filtered_count: usize,
    item_count: usize,
    page: usize,
    page_count: usize,
    page_size: usize,
    total_count: usize,
    items: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    /// Like `name`, but it looks at [`Row::terms`] too.
    search: String,
    #[serde(deserialize_with = "switch")]
    use_regex: bool,
    /// A field, with dots for nesting.
    sort: String,
    #[serde(deserialize_with = "switch")]
    sort_reverse: bool,
    /// Fields like `sort`, joined by commas.
    columns: String,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        Ok(Query::from_request_parts(request, state).await?.0)
    }
}

impl Listing {
    /// Answers with rows that are already at hand, and few.
    pub(super) async fn answer<R: Row>(
        self,
        rows: impl IntoIterator<Item = R> + Send + 'static,
    ) -> Result {
        let make = move || self.arrange(rows.into_iter().collect());
        report::answer(&report::LOOKUPS, report::JSON, make).await
    }

    /// Answers with the rows of `find`, which runs on the blocking pool once a permit is free.
    pub(super) async fn answer_with<I: IntoIterator<Item: Row>>(
        self,
        find: impl FnOnce() -> Result<I> + Send + 'static,
    ) -> Result {
        report::json(move || self.arrange(find()?.into_iter().collect())).await
    }

    /// Answers with one thing.
    pub(super) fn answer_one(&self, row: impl Serialize) -> Result {
        Ok(Json(self.columns_of(json!(row))).into_response())
    }

    fn arrange<R: Row>(&self, rows: Vec<R>) -> Result<Vec<u8>> {
        if self.columns.split(',').count() > MAX_COLUMNS {
            return Err(ApiError::bad_request(format_args!(
                "there are over {MAX_COLUMNS} columns"
            )));
        }
        // Rows are too large to be moved about.
        let mut rows: Vec<_> = rows.iter().collect();
        let total_count = rows.len();
        if self.use_regex {
            let pattern = Pattern::new(&format!("(?i){}", self.name))?;
            let work = Work::default();
            rows.retain(|row| {
                work.done() <= MAX_FILTER_WORK && pattern.matches(row.key().1, &work)
            });
            if work.done() > MAX_FILTER_WORK {
                return Err(ApiError::bad_request(
                    "matching the names against the pattern takes too many steps",
                ));
            }
        } else if !self.name.is_empty() {
            let has = contains(&self.name);
            rows.retain(|row| has(row.key().1));
        }
        if !self.search.is_empty() {
            let has = contains(&self.search);
            rows.retain(|row| has(row.key().1) || has(row.terms()));
        }
        rows.sort_by(|one, other| one.key().cmp(&other.key()));
        if !self.sort.is_empty() {
            let sort_key = |row: &R| {
                row.field(&self.sort)
                    .unwrap_or_else(|| take_field(&mut json!(row), &self.sort))
            };
            let mut keyed: Vec<_> = rows.into_iter().map(|row| (sort_key(row), row)).collect();
            keyed.sort_by(|(one, _), (other, _)| compare(one, other));
            rows = keyed.into_iter().map(|(_, row)| row).collect();
        }
        if self.sort_reverse {
            rows.reverse();
        }

        let Some(page) = self.page else {
            return report::to_json(&Items(self, &rows));
        };
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let filtered_count = rows.len();
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(ApiError::bad_request(format_args!(
                "page starts at 1, and page_size is from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        let page_count = filtered_count.div_ceil(page_size);
        let items = match rows.chunks(page_size).nth(page - 1) {
            Some(items) => items,
            None if page == 1 => &[],
            None => {
                return Err(ApiError::bad_request(format_args!(
                    "page_out_of_range: there are {page_count} pages"
                )));
            }
        };
        report::to_json(&Page {
            filtered_count,
            item_count: items.len(),
            page,
            page_count,
            page_size,
            total_count,
            items: Items(self, items),
        })
    }

    /// Answers with one thing that takes a scan to find, or that may be large.
    pub(super) async fn answer_one_with<T: Serialize>(
        self,
        find: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result {
        let make = move || {
            if self.columns.is_empty() {
                return report::to_json(&find()?);
            }
            report::to_json(&self.columns_of(json!(find()?)))
        };
        report::answer(&report::LOOKUPS, report::JSON, make).await
    }

    fn columns_of(&self, mut row: Value) -> Value {
        if self.columns.is_empty() {
            return row;
        }
        let mut kept = Map::new();
        for column in self.columns.split(',') {
            let value = take_field(&mut row, column);
            if value.is_null() {
                continue;
            }
            let mut path = column.split('.');
            let name = path.next_back().unwrap_or_default();
            let parent = path.try_fold(&mut kept, |parent, name| {
                parent
                    .entry(name)
                    .or_insert_with(|| json!({}))
                    .as_object_mut()
            });
            parent.map(|parent| parent.insert(name.to_owned(), value));
        }
        kept.into()
    }
}

/// It ignores case.
fn contains(wanted: &str) -> impl Fn(&str) -> bool {
    let wanted = wanted.to_lowercase();
    move |text| text.to_lowercase().contains(&wanted)
}

/// `field` has dots for nesting. A missing field is null.
fn take_field(row: &mut Value, field: &str) -> Value {
    let pointer = format!("/{}", field.replace('.', "/"));
    row.pointer_mut(&pointer).map_or(Value::Null, Value::take)
}

fn compare(one: &Value, other: &Value) -> Ordering {
    let number = |value: &Value| {
        value
            .as_f64()
            .or(value.as_bool().map(f64::from))
            .unwrap_or(f64::NEG_INFINITY)
    };
    number(one)
        .total_cmp(&number(other))
        .then_with(|| one.as_str().cmp(&other.as_str()))
}

/// The first of some rows, or 404.
pub(super) fn one<T>(rows: impl IntoIterator<Item = T>, what: impl std::fmt::Display) -> Result<T> {
    rows.into_iter()
        .next()
        .ok_or_else(|| ApiError::not_found(what))
}
