//! Produce in every version, also those before 3, which `kafka-protocol` lacks.
//!
//! Before 2.11, librdkafka compresses only for a broker that has version 0.

use bytes::BufMut;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use strandlog_model::Result;

use super::{Counted, Frame, Head, metered};

/// It differs from the version before only by the transactional id, which comes first.
pub(crate) const FIRST_KNOWN: i16 = 3;
const NULL_STRING: [u8; 2] = (-1i16).to_be_bytes();

pub(crate) fn request(frame: &Frame) -> Result<Counted<ProduceRequest>> {
    if frame.head.version >= FIRST_KNOWN {
        return frame.request();
    }
    metered::count(&mut [&NULL_STRING, &frame.body[..]].concat().into(), FIRST_KNOWN)
}

pub(crate) fn answer(head: Head, response: &ProduceResponse) -> Result<Vec<u8>> {
    if head.version >= FIRST_KNOWN {
        return head.answer(response);
    }
    // Its counts and names are those of the request, so they fit.
    let mut body = Vec::new();
    body.put_i32(response.responses.len() as i32);
    for topic in &response.responses {
        body.put_i16(topic.name.len() as i16);
        body.put_slice(topic.name.as_bytes());
        body.put_i32(topic.partition_responses.len() as i32);
        for partition in &topic.partition_responses {
            body.put_i32(partition.index);
            body.put_i16(partition.error_code);
            body.put_i64(partition.base_offset);
            if head.version >= 2 {
                body.put_i64(partition.log_append_time_ms);
            }
        }
    }
    if head.version >= 1 {
        body.put_i32(response.throttle_time_ms);
    }
    let mut out = head.begin(body.len())?;
    out.append(&mut body);
    Ok(out)
}
