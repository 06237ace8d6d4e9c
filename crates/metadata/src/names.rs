use ottla_protocol::messages::METADATA_TOPIC;
use ottla_protocol::{ErrorCode, Refusal};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// With a dash and five digits, this fills the 255 bytes of a folder name.
pub const MAX_TOPIC_NAME_CHARS: usize = 249;

pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

/// A topic's name becomes a folder's name, so this is also what keeps it inside the data folder.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() {
        "a topic's name cannot be empty".to_owned()
    } else if name.len() > MAX_TOPIC_NAME_CHARS {
        format!("a topic's name can have at most {MAX_TOPIC_NAME_CHARS} characters, not {}", name.len())
    } else if name == "." || name == ".." || name == METADATA_TOPIC {
        format!("the name {name:?} is reserved; choose another")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        format!("{name:?} cannot name a topic: use only ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(fault))
}

/// The known name that `given` was most likely meant to be, if any is at all like it.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given[..given.floor_char_boundary(100)].to_lowercase();
    // Letter pairs forgive words in the wrong order; edit distance forgives slips.
    let likeness =
        |name: &str| strsim::sorensen_dice(&given, name) + strsim::normalized_damerau_levenshtein(&given, name);
    known
        .into_iter()
        .map(|name| (likeness(name), name))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Like [`nearest`], but only if the two are alike enough for a slip.
pub fn similar<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest(given, known)
        .filter(|name| strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase()) >= 0.5)
}
