//! Signing in with SASL/PLAIN, whose password is a token.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use strandlog_model::{Error, ErrorKind, Result, Token};
use tokio::time::timeout;

use super::Connection;
use crate::api;
use crate::codec::{Frame, broken};
use crate::codes::Refusal;
use crate::session::Session;

const MECHANISM: &str = "PLAIN";
/// How long a refused peer has to close first. kafka-python drops an answer that it reads together
/// with the end of the stream, and would report a timeout in place of the cause.
const HEARING: Duration = Duration::from_secs(1);

fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Denied, message)
}

/// The answer to a SaslAuthenticate that fails.
pub(super) fn refuse(frame: &Frame, code: ResponseError, error: &Error) -> Result<Vec<u8>> {
    let refusal = Refusal::new(code, error.message());
    let response = SaslAuthenticateResponse::default().with_error_code(refusal.code());
    frame.head.answer(&response.with_error_message(refusal.text()))
}

pub(super) fn out_of_turn() -> Error {
    broken("SaslAuthenticate must follow a SaslHandshake")
}

impl Connection {
    /// Serves a stranger, who may only ask for the versions and sign in.
    pub(super) async fn greet(&mut self) -> Result<Arc<Session>> {
        loop {
            let frame = self.reader.small_request().await?;
            match frame.head.key {
                ApiKey::ApiVersions => {
                    self.writer.send(&api::versions(&frame, &self.line)?).await?
                }
                ApiKey::SaslHandshake => return self.sign_in(frame).await,
                ApiKey::SaslAuthenticate => {
                    let answer = refuse(&frame, ResponseError::IllegalSaslState, &out_of_turn())?;
                    return self.turn_away(&answer, out_of_turn()).await;
                }
                _ => {
                    return Err(denied(
                        "this server needs a token; give it as the password of SASL/PLAIN",
                    ));
                }
            }
        }
    }

    /// Answers `handshake`, and takes the token that follows it.
    pub(super) async fn sign_in(&mut self, handshake: Frame) -> Result<Arc<Session>> {
        let is_plain = &*handshake.request::<SaslHandshakeRequest>()?.value.mechanism == MECHANISM;
        let mut response = SaslHandshakeResponse::default().with_mechanisms(vec![MECHANISM.into()]);
        if !is_plain {
            response.error_code = ResponseError::UnsupportedSaslMechanism.code();
            let error = denied("the peer wants another mechanism of SASL than PLAIN");
            return self.turn_away(&handshake.head.answer(&response)?, error).await;
        }
        self.writer.send(&handshake.head.answer(&response)?).await?;
        let auth = self.shared.settings.auth;
        if handshake.head.version == 0 {
            // This version has no way to refuse but to close.
            let token = token(&self.reader.bare().await?, auth)?;
            let session = self.opening(token).await?;
            return self.writer.send(&[0; 4]).await.map(|()| session);
        }
        let frame = self.reader.small_request().await?;
        if frame.head.key != ApiKey::SaslAuthenticate {
            return Err(broken("a SaslHandshake must be followed by SaslAuthenticate"));
        }
        let opened =
            match token(&frame.request::<SaslAuthenticateRequest>()?.value.auth_bytes, auth) {
                Ok(token) => self.opening(token).await,
                Err(error) => Err(error),
            };
        match opened {
            Ok(session) => {
                let answer = frame.head.answer(&SaslAuthenticateResponse::default())?;
                self.writer.send(&answer).await.map(|()| session)
            }
            // Clients give up on a refusal, and try again after a close.
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                let answer = refuse(&frame, ResponseError::SaslAuthenticationFailed, &error)?;
                self.turn_away(&answer, error).await
            }
        }
    }

    /// Sends a last `answer`, and fails with `error` once the peer has had time to read it.
    async fn turn_away(&mut self, answer: &[u8], error: Error) -> Result<Arc<Session>> {
        self.writer.send(answer).await?;
        timeout(HEARING, self.reader.stirred()).await.ok();
        Err(error)
    }
}

/// The token in a message of PLAIN. The names before the password mean nothing.
///
/// Without `auth`, a password that is left over from another broker stands for none. One that
/// looks like a token must be valid, or a tenant's records would go to `default` in silence.
fn token(message: &[u8], auth: bool) -> Result<Option<Token>> {
    let mut parts = message.split(|&byte| byte == 0).skip(2);
    let (Some(password), None) = (parts.next(), parts.next()) else {
        return Err(denied("a message of SASL/PLAIN has three parts, with zeros between them"));
    };
    let password = String::from_utf8_lossy(password);
    Ok((auth || password.contains(Token::PREFIX)).then(|| Token::new(&password)))
}
