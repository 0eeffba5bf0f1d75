//! Splits a mount specification into `KEY[=VALUE]` fields and finds them by their aliases.
//!
//! As in Docker, a specification is one CSV record. The `csv` crate never rejects a misplaced
//! quote, which here would turn `src="a,b"` into a wrong path, so the record is split by hand.

use anyhow::{Result, anyhow, bail};

/// A field that a specification may have.
pub struct Key {
    /// The usual name, then its aliases.
    pub names: &'static [&'static str],
    /// The values that it takes, for messages.
    pub allowed: &'static str,
}

struct Field {
    name: String,
    value: Option<Vec<u8>>,
}

/// The fields of one specification, in the order given.
pub struct Fields(Vec<Field>);

impl Fields {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let cells = split_record(text)?;
        let fields = cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).map(|cell| {
            let mut parts = cell.splitn(2, |&byte| byte == b'=');
            let name = parts.next().unwrap_or_default().trim_ascii();
            Field {
                name: String::from_utf8_lossy(name).to_ascii_lowercase(),
                value: parts.next().map(<[u8]>::to_vec),
            }
        });
        Ok(Self(fields.collect()))
    }

    /// The name of the first field that is none of `keys`.
    pub fn first_unknown(&self, keys: &[&Key]) -> Option<&str> {
        let mut names = self.0.iter().map(|field| field.name.as_str());
        names.find(|name| !keys.iter().any(|key| key.names.contains(name)))
    }

    /// The value of a field that must be there.
    pub fn required<T>(&self, key: &Key, read: fn(&[u8]) -> Option<T>) -> Result<T> {
        self.optional(key, read)?
            .ok_or_else(|| anyhow!("`{}` is missing; it takes {}", key.names[0], key.allowed))
    }

    /// The value of a field that may be left out.
    pub fn optional<T>(&self, key: &Key, read: fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        self.find(key)?.map(|field| field.read(key, read)).transpose()
    }

    /// The values of a field that may be given any number of times.
    pub fn repeated<T>(&self, key: &Key, read: fn(&[u8]) -> Option<T>) -> Result<Vec<T>> {
        self.all(key).map(|field| field.read(key, read)).collect()
    }

    /// A switch, which is off when left out and on when given without a value.
    pub fn switch(&self, key: &Key, read: fn(&[u8]) -> Option<bool>) -> Result<bool> {
        match self.find(key)? {
            None => Ok(false),
            Some(Field { value: None, .. }) => Ok(true),
            Some(field) => field.read(key, read),
        }
    }

    fn all(&self, key: &Key) -> impl Iterator<Item = &Field> + use<'_> {
        let names = key.names;
        self.0.iter().filter(move |field| names.contains(&field.name.as_str()))
    }

    fn find(&self, key: &Key) -> Result<Option<&Field>> {
        let mut found = self.all(key);
        let first = found.next();
        if found.next().is_some() {
            bail!("`{}` is given twice; give it once", key.names[0]);
        }
        Ok(first)
    }
}

impl Field {
    fn read<T>(&self, key: &Key, read: fn(&[u8]) -> Option<T>) -> Result<T> {
        let (name, allowed) = (&self.name, key.allowed);
        match self.value.as_deref() {
            None | Some([]) => bail!("`{name}` has no value; it takes {allowed}"),
            Some(value) => read(value).ok_or_else(|| {
                anyhow!("`{name}` cannot be `{}`; it takes {allowed}", value.escape_ascii())
            }),
        }
    }
}

fn split_record(mut text: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut cells = Vec::new();
    loop {
        let (cell, rest) = match text.trim_ascii_start() {
            [b'"', inside @ ..] => quoted_cell(inside)?,
            bare => bare_cell(bare)?,
        };
        match rest.trim_ascii_start() {
            [] => text = &[],
            [b',', next @ ..] => text = next,
            _ => bail!("a comma must follow the quoted field `{}`", cell.escape_ascii()),
        }
        cells.push(cell);
        if text.is_empty() {
            return Ok(cells);
        }
    }
}

fn bare_cell(text: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let end = text.iter().position(|&byte| byte == b',').unwrap_or(text.len());
    let (cell, rest) = text.split_at(end);
    if cell.contains(&b'"') {
        let name = cell.split(|byte| b"=\"".contains(byte)).next().unwrap_or_default();
        bail!(
            "`{}` has a quote in it; quote the whole field, as in \"src=/a,b\", and double any \
             quote inside",
            name.escape_ascii()
        );
    }
    Ok((cell.to_vec(), rest))
}

/// Reads up to the closing quote; two quotes stand for one.
fn quoted_cell(mut text: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let mut cell = Vec::new();
    loop {
        match text {
            [b'"', b'"', rest @ ..] => {
                cell.push(b'"');
                text = rest;
            }
            [b'"', rest @ ..] => return Ok((cell, rest)),
            [byte, rest @ ..] => {
                cell.push(*byte);
                text = rest;
            }
            [] => bail!("the quote before `{}` is never closed", cell.escape_ascii()),
        }
    }
}
