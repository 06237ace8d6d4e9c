//! Headers, and whole frames with their length prefix.

use bytes::BytesMut;

use crate::wire::{DecodeError, Reader, Wire, Writer};
use crate::{Api, Request};

/// The most array elements in one response: room for the metadata of a million partitions.
const MAX_RESPONSE_ELEMENTS: usize = 16_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct RequestHeader {
    pub api: Api,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HeaderError {
    #[error("API {0} is not served")]
    UnknownApi(i16),
    #[error("version {version} of {api:?} is not served")]
    UnsupportedVersion { api: Api, version: i16, correlation_id: i32 },
    #[error(transparent)]
    Malformed(#[from] DecodeError),
}

/// Splits a frame, without its length prefix, into its header and a reader of its body.
pub fn decode_request(frame: BytesMut) -> Result<(RequestHeader, Reader), HeaderError> {
    let mut reader = Reader::new(frame, 0, false);
    let (key, version, correlation_id) = (reader.read()?, reader.read()?, reader.read()?);
    let api = Api::from_key(key).ok_or(HeaderError::UnknownApi(key))?;
    if !api.versions().contains(&version) {
        return Err(HeaderError::UnsupportedVersion { api, version, correlation_id });
    }
    // The client id keeps the classic encoding in flexible headers too.
    let client_id = reader.read()?;
    reader.version = version;
    reader.flexible = api.is_flexible(version);
    reader.tagged_fields(|_, _| Ok(()))?;
    Ok((RequestHeader { api, version, correlation_id, client_id }, reader))
}

pub fn encode_request(header: &RequestHeader, body: &impl Wire) -> Writer {
    framed(header.version, |writer| {
        writer.write(&(header.api as i16));
        writer.write(&header.version);
        writer.write(&header.correlation_id);
        writer.write(&header.client_id);
        writer.flexible = header.api.is_flexible(header.version);
        if writer.flexible {
            writer.varint(0);
        }
        writer.write(body);
    })
}

pub fn encode_response(api: Api, version: i16, correlation_id: i32, body: &impl Wire) -> Writer {
    framed(version, |writer| {
        writer.write(&correlation_id);
        writer.flexible = api.is_flexible(version);
        if response_header_is_flexible(api, version) {
            writer.varint(0);
        }
        writer.write(body);
    })
}

/// Decodes what follows the correlation id in a response.
pub fn decode_response<R: Request>(rest: BytesMut, version: i16) -> Result<R::Response, DecodeError> {
    let mut reader = Reader::new(rest, version, R::API.is_flexible(version)).with_element_limit(MAX_RESPONSE_ELEMENTS);
    if response_header_is_flexible(R::API, version) {
        reader.tagged_fields(|_, _| Ok(()))?;
    }
    reader.read()
}

/// A client must be able to read the ApiVersions header before it knows any version.
fn response_header_is_flexible(api: Api, version: i16) -> bool {
    api != Api::ApiVersions && api.is_flexible(version)
}

fn framed(version: i16, content: impl FnOnce(&mut Writer)) -> Writer {
    let mut writer = Writer::new(version, false);
    writer.bytes.reserve(128);
    writer.write(&0i32);
    content(&mut writer);
    let length = (writer.bytes.len() - 4 + writer.spliced_bytes) as u32;
    writer.bytes[..4].copy_from_slice(&length.to_be_bytes());
    writer
}
