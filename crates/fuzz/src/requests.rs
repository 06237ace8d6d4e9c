//! A node answers any request with a response that can be read, or closes the connection. It never ends, and it starts
//! again from whatever it was made to store.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use fastrand::Rng;
use ottla_metadata::settings::CATALOGUE;
use ottla_protocol::embedded::{Subscription, encode_versioned};
use ottla_protocol::frame::{self, RequestHeader};
use ottla_protocol::messages::*;
use ottla_protocol::records::{BatchHeader, Codec};
use ottla_protocol::sample::Dice;
use ottla_protocol::{Api, Request};

use crate::batches;
use crate::mutate::{among, mutate};
use crate::node::Node;

const REQUESTS: usize = 3000;
/// A request may rightly wait, as a fetch or a join does. It is then left to itself.
const PATIENCE: Duration = Duration::from_millis(15);
const HONEST_PATIENCE: Duration = Duration::from_secs(60);
const NAMES: [&str; 3] = ["a", "b", "consumer"];
const NUMBERS: [i64; 19] = [0, 0, 0, 0, 0, 0, 1, 1, 1, -1, -1, -1, 2, 2, 4, -2, 1000, i64::MAX, i64::MIN];

pub fn case(random: &mut Rng) {
    let mut again = Node::start_in(converse(random, REQUESTS).stop());
    ask(&mut again, 4, &ListGroupsRequest::default());
    ask(&mut again, 0, &ListTransactionsRequest::default());
    again.stop();
}

pub fn converse(random: &mut Rng, count: usize) -> Node {
    let (mut node, mut dice, mut socket) = (Node::start(), Dice::new(random.u64(..)), None);
    for number in 0..count {
        if number % 300 == 0 {
            learn(&mut node, &mut dice);
        }
        let api = *among(random, Api::ALL);
        let version = random.i16(api.versions());
        let mut body = api.sample_frame(version, &mut dice).split_off(4);
        let is_whole = random.u8(..4) > 0;
        if !is_whole {
            mutate(random, &mut body);
        }
        let mut stream = socket.take().unwrap_or_else(|| connect(&mut node, PATIENCE));
        match exchange(&mut stream, &[&(body.len() as u32).to_be_bytes(), &body[..]].concat()) {
            Ok(mut response) => {
                socket = Some(stream);
                if let Err(error) = api.check_response(version, &response[4..])
                    && is_whole
                {
                    node.fail(&format!("the response to {api:?} v{version} cannot be read: {error}"));
                }
                mutate(random, &mut response);
                _ = api.check_response(version, response.get(4..).unwrap_or_default());
            }
            Err(error)
                if is_whole
                    && ![ErrorKind::WouldBlock, ErrorKind::TimedOut].contains(&error.kind())
                    && api != Api::Produce =>
            {
                node.fail(&format!("a well-formed {api:?} v{version} got no response: {error}"))
            }
            Err(_) => {}
        }
    }
    learn(&mut node, &mut dice);
    node
}

fn connect(node: &mut Node, patience: Duration) -> TcpStream {
    let stream =
        TcpStream::connect(&node.address).and_then(|stream| stream.set_read_timeout(Some(patience)).map(|()| stream));
    stream.unwrap_or_else(|error| node.fail(&error.to_string()))
}

fn exchange(stream: &mut TcpStream, frame: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.write_all(frame)?;
    stream.read_exact(&mut length)?;
    let mut response = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut response).map(|()| response)
}

fn ask<R: Request>(node: &mut Node, version: i16, request: &R) -> R::Response {
    let header = RequestHeader { api: R::API, version, correlation_id: 0, client_id: None };
    let response = exchange(&mut connect(node, HONEST_PATIENCE), &frame::encode_request(&header, request).bytes);
    let response = response.ok().and_then(|bytes| frame::decode_response::<R>(bytes[4..].into(), version).ok());
    response.unwrap_or_else(|| node.fail(&format!("an honest {:?} got no response", R::API)))
}

/// Makes topics, a member and a producer, so that random requests can name things that exist.
fn learn(node: &mut Node, dice: &mut Dice) {
    let topics = NAMES.iter().map(|name| MetadataRequestTopic { name: Some(name.to_string()), ..Default::default() });
    let metadata = ask(node, 12, &MetadataRequest { topics: Some(topics.collect()), ..Default::default() });
    dice.ids = metadata.topics.iter().map(|topic| topic.topic_id).collect();
    for key_type in [0, 1] {
        ask(node, 3, &FindCoordinatorRequest { key: "a".into(), key_type, ..Default::default() });
    }
    let init = InitProducerIdRequest {
        transactional_id: Some("a".into()),
        transaction_timeout_ms: 1000,
        ..Default::default()
    };
    let InitProducerIdResponse { producer_id, producer_epoch, .. } = ask(node, 4, &init);
    let join = ConsumerGroupHeartbeatRequest {
        group_id: "b".into(),
        member_id: "b".into(),
        rebalance_timeout_ms: 100,
        subscribed_topic_names: Some(vec!["a".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    let member_epoch = ask(node, 1, &join).member_epoch;

    let random = &mut dice.random;
    let settings = (0..2).map(|_| among(random, CATALOGUE)).map(|setting| setting.topic_name.unwrap_or(setting.name));
    let rare = ["", "1", "compact", "9223372036854775807", "__consumer_offsets", "a.*", "range"];
    dice.words = NAMES.repeat(6).into_iter().chain(rare).chain(settings).map(String::from).collect();
    dice.numbers =
        NUMBERS.into_iter().chain([producer_id, producer_epoch.into(), member_epoch.into()].repeat(2)).collect();
    dice.blobs = vec![encode_versioned(0, &Subscription { topics: vec!["a".into()], ..Default::default() })];
    let batch = |base_sequence: i32| {
        let mut builder = batches::builder(random);
        let BatchHeader { attributes, .. } = BatchHeader::transactional(producer_id, producer_epoch);
        match base_sequence % 3 {
            0 => {
                builder.header =
                    BatchHeader { attributes, producer_id, producer_epoch, base_sequence, ..builder.header }
            }
            1 => return batches::damaged(random).freeze(),
            _ => {}
        }
        builder.finish(*among(random, &Codec::ALL)).freeze()
    };
    dice.batches = (0..9).map(batch).collect();
}
