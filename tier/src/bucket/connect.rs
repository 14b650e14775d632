//! From a URL and the environment to a client of its store.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreScheme, RetryConfig};
use strandlog_model::{Error, Result};
use url::Url;

/// The client, and the path under which all objects lie. It makes no request.
/// `s3` has the settings for an `s3://` URL.
pub(super) fn connect(text: &str, s3: AmazonS3Builder) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let malformed = || {
        Error::bad_input(format!(
            "--store {text:?} is no URL like s3://BUCKET/PREFIX, gs://…, az://… or file:///PATH"
        ))
    };
    let url = Url::parse(text).map_err(|_| malformed())?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        let message = "--store takes no credentials or options; give them in the environment";
        return Err(Error::bad_input(message));
    }
    let unusable = |error| Error::bad_input(format!("cannot use the store {text}: {error}"));
    if url.scheme() == "file" {
        let path = url.to_file_path().ok().filter(|_| text.contains(":///"));
        let path = path.ok_or_else(malformed)?;
        std::fs::create_dir_all(&path)
            .map_err(|error| Error::io(format_args!("make the store {text}"), &error))?;
        let directory = LocalFileSystem::new_with_prefix(path).map_err(unusable)?;
        return Ok((Arc::new(directory.with_fsync(true)), Path::default()));
    }
    // It fails only if the program that embeds this has chosen a provider, which will do.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far sooner")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let (_, prefix) = ObjectStoreScheme::parse(&url).map_err(|_| malformed())?;
    // Whoever waits should soon hear of an outage. Uploads try again by themselves.
    let retry =
        RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(5), ..Default::default() };
    let store: Arc<dyn ObjectStore> = match url.scheme() {
        "s3" => {
            let mut builder = s3.with_url(text).with_retry(retry);
            let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
            let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
            if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
                builder = builder.with_allow_http(true);
            }
            Arc::new(builder.build().map_err(unusable)?)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(text).with_retry(retry);
            Arc::new(builder.build().map_err(unusable)?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(text).with_retry(retry);
            Arc::new(builder.build().map_err(unusable)?)
        }
        _ => return Err(malformed()),
    };
    Ok((store, prefix))
}

/// The settings that `variables` would give if they were the whole environment.
pub(super) fn s3_of(variables: &[(&str, String)]) -> Result<AmazonS3Builder> {
    variables.iter().try_fold(AmazonS3Builder::new(), |builder, (name, value)| {
        let unknown = |_| Error::bad_input(format!("{name} is no setting of an S3 store"));
        Ok(builder.with_config(name.to_ascii_lowercase().parse().map_err(unknown)?, value))
    })
}

/// What a person can do about a failed request, in front of the store's own words.
pub(super) fn explain(error: &object_store::Error) -> String {
    let mut words = error.to_string();
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    if !words.contains(&cause.to_string()) {
        words = format!("{words}: {cause}");
    }
    let has = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
    let advice = match () {
        () if has(&["NoSuchBucket", "ContainerNotFound"]) => "the bucket does not exist; make it. ",
        () if has(&["403 Forbidden", "401 Unauthorized"]) => {
            "the store refuses the credentials; check the keys, and that they may put, get, \
             list and delete. "
        }
        () => "",
    };
    format!("{advice}{}", words.split_whitespace().collect::<Vec<_>>().join(" "))
}
