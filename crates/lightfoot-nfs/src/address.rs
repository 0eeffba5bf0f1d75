//! Parses the location of an export: libnfs's URL, or `HOST:/EXPORT`.

use lightfoot::{Errno, Error, Result};

use crate::wire::mount::MAX_PATH;

pub struct Address {
    pub host: String,
    pub path: Vec<u8>,
    /// A port that is `None` is asked of the portmapper.
    pub nfs_port: Option<u16>,
    pub mount_port: Option<u16>,
    /// The ids to send in place of user 0's.
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Address {
    pub fn parse(text: &[u8]) -> Result<Address> {
        let parsed = match text.strip_prefix(b"nfs://") {
            Some(rest) => url(rest),
            None => plain(text),
        };
        parsed.and_then(Address::checked).map_err(|cause| {
            let forms = "nfs://HOST/EXPORT[?nfsport=N&mountport=N] or HOST:/EXPORT";
            let text = text.escape_ascii();
            Error::with_reason(Errno::EINVAL, format!("`{text}` {cause}; expected {forms}"))
        })
    }

    fn new(host: &[u8], path: Vec<u8>) -> Result<Address, String> {
        let host = str::from_utf8(host).map_err(|_| "has a host that is not UTF-8")?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inside) => inside,
            None if host.contains(':') => return Err("needs [ ] around an IPv6 address".into()),
            None => host,
        };
        Ok(Address {
            host: host.into(),
            path,
            nfs_port: None,
            mount_port: None,
            uid: None,
            gid: None,
        })
    }

    fn checked(self) -> Result<Address, String> {
        if self.host.is_empty() || self.host.contains(|c: char| c.is_control() || c == '@') {
            return Err("names no host".into());
        }
        if self.path.len() > MAX_PATH || self.path.contains(&0) {
            return Err(format!("has an export with a NUL, or of over {MAX_PATH} bytes"));
        }
        Ok(self)
    }
}

fn split_at(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

fn plain(text: &[u8]) -> Result<Address, String> {
    let colon = text.windows(2).position(|pair| pair == b":/").ok_or("names no export")?;
    if text[colon..].starts_with(b"://") {
        return Err("is a URL of another kind".into());
    }
    Address::new(&text[..colon], text[colon + 1..].to_vec())
}

fn url(text: &[u8]) -> Result<Address, String> {
    let (text, query) = split_at(text, b'?');
    let slash = text.iter().position(|&byte| byte == b'/').ok_or("names no export")?;
    let (mut host, path) = text.split_at(slash);
    let mut nfs_port = None;
    if let Some(colon) = host.iter().rposition(|&byte| byte == b':')
        && !host.ends_with(b"]")
    {
        (host, nfs_port) = (&host[..colon], Some(port(&host[colon + 1..])?));
    }
    let mut address = Address { nfs_port, ..Address::new(host, unescaped(path)?)? };
    for pair in query.unwrap_or_default().split(|&byte| byte == b'&') {
        match split_at(pair, b'=') {
            (b"", None) | (b"version", Some(b"3")) => {}
            (b"nfsport", Some(value)) => address.nfs_port = Some(port(value)?),
            (b"mountport", Some(value)) => address.mount_port = Some(port(value)?),
            (b"uid", Some(value)) => address.uid = Some(id(value)?),
            (b"gid", Some(value)) => address.gid = Some(id(value)?),
            _ => return Err(format!("has the unsupported argument `{}`", pair.escape_ascii())),
        }
    }
    Ok(address)
}

fn port(text: &[u8]) -> Result<u16, String> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    Ok(number.filter(|&port| port != 0).ok_or("has a port that is not from 1 to 65535")?)
}

fn id(text: &[u8]) -> Result<u32, String> {
    Ok(str::from_utf8(text)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or("has an id that is no number")?)
}

fn unescaped(text: &[u8]) -> Result<Vec<u8>, String> {
    let mut pieces = text.split(|&byte| byte == b'%');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let digit = |at: usize| char::from(*piece.get(at)?).to_digit(16);
        let (high, low) = digit(0).zip(digit(1)).ok_or("has a % without two hex digits")?;
        bytes.push((high * 16 + low) as u8);
        bytes.extend_from_slice(&piece[2..]);
    }
    Ok(bytes)
}
