//! The HTTP client that channels, providers and tools share.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Url};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier};

const MAX_REDIRECTS: usize = 5;
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1,0.0.0.0";

/// A client that sends everything through `proxy`, or else the shared one, which follows the proxy variables.
pub fn client(proxy: Option<&str>) -> Result<Client, String> {
    static SHARED: LazyLock<Result<Client, String>> = LazyLock::new(|| build(builder()));
    if proxy.is_none() { SHARED.clone() } else { build(through(builder(), proxy)?) }
}

/// The clients of a channel account.
pub fn clients(proxy: Option<&str>) -> Result<channels::Clients, String> {
    let mut tls = tls();
    tls.alpn_protocols.retain(|protocol| protocol == b"http/1.1");
    let sockets = build(through(builder().use_preconfigured_tls(tls), proxy)?)?;
    Ok(channels::Clients { calls: client(proxy)?, sockets })
}

fn through(builder: ClientBuilder, proxy: Option<&str>) -> Result<ClientBuilder, String> {
    let Some(proxy) = proxy else { return Ok(builder) };
    // The address may hold a password, so the error does not repeat it.
    let proxy = proxy_url(proxy).and_then(|url| Proxy::all(url).ok());
    Ok(builder.no_proxy().proxy(proxy.ok_or("`proxy` must look like http://HOST:PORT or socks5h://HOST:PORT")?))
}

/// There is no overall timeout, because long polls and streamed replies have deadlines of their own.
pub fn builder() -> ClientBuilder {
    let builder = Client::builder()
        .use_preconfigured_tls(tls())
        .user_agent(concat!("steadyclaw/", env!("CARGO_PKG_VERSION")))
        // A redirect would tell another host the address, in which Telegram has the token.
        .referer(false)
        .connect_timeout(Duration::from_secs(10))
        .redirect(Policy::custom(stay_on_the_host))
        .tcp_keepalive(Duration::from_secs(30))
        .no_proxy();
    proxies_named_by(|name| std::env::var(name).ok()).into_iter().fold(builder, ClientBuilder::proxy)
}

/// Keys travel in headers and bodies that reqwest does not know to withhold from another host.
fn stay_on_the_host(attempt: Attempt) -> Action {
    let (to, earlier) = (attempt.url(), attempt.previous());
    let is_safe = |from: &Url| from.host() == to.host() && (to.scheme() == "https" || from.origin() == to.origin());
    if earlier.len() <= MAX_REDIRECTS && earlier.iter().all(is_safe) { attempt.follow() } else { attempt.stop() }
}

fn build(builder: ClientBuilder) -> Result<Client, String> {
    builder.build().map_err(|error| format!("cannot set up an HTTP client: {:#}", anyhow::Error::new(error)))
}

/// reqwest reads these variables too, but would send a local model server's traffic to the proxy.
fn proxies_named_by(environment: impl Fn(&str) -> Option<String>) -> Vec<Proxy> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.trim().is_empty())
    };
    let exempt = NoProxy::from_string(&format!("{LOOPBACK},{}", variable("NO_PROXY").unwrap_or_default()));
    let proxy = |name: &str, for_schemes: fn(Url) -> reqwest::Result<Proxy>| {
        let proxy = proxy_url(&variable(name)?).and_then(|url| for_schemes(url).ok());
        if proxy.is_none() {
            tracing::warn!("{name} is ignored: it is not the address of an HTTP or SOCKS proxy");
        }
        Some(proxy?.no_proxy(exempt.clone()))
    };
    [proxy("HTTPS_PROXY", Proxy::https), proxy("HTTP_PROXY", Proxy::http), proxy("ALL_PROXY", Proxy::all)]
        .into_iter()
        .flatten()
        .collect()
}

fn proxy_url(address: &str) -> Option<Url> {
    let (scheme, rest) = address.trim().split_once("://").unwrap_or(("http", address.trim()));
    let url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
    let known = matches!(url.scheme(), "http" | "https" | "socks4" | "socks4a" | "socks5" | "socks5h");
    (known && url.has_host()).then_some(url)
}

fn tls_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc would need a second crypto library")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    builder.expect("ring has cipher suites for the default versions")
}

pub fn tls() -> ClientConfig {
    let mut config =
        tls_builder().dangerous().with_custom_certificate_verifier(Arc::new(LazyRoots)).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config
}

/// Leaves every check to rustls's verifier, and only chooses the root certificates. Reading the system's roots would
/// add a third to start-up, so that waits until the built-in ones reject a certificate, such as a company's own.
#[derive(Debug)]
struct LazyRoots;

static WITH_BUILT_IN_ROOTS: LazyLock<Arc<WebPkiServerVerifier>> = LazyLock::new(|| verifier(Vec::new()));

static WITH_SYSTEM_ROOTS: LazyLock<Arc<WebPkiServerVerifier>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        tracing::warn!(%error, "cannot read some of the system's root certificates");
    }
    verifier(found.certs)
});

fn verifier(extra_roots: Vec<CertificateDer<'static>>) -> Arc<WebPkiServerVerifier> {
    let mut roots: RootCertStore = webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect();
    roots.add_parsable_certificates(extra_roots);
    let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), tls_builder().crypto_provider().clone());
    builder.build().expect("there are built-in roots, and no revocation lists to parse")
}

impl ServerCertVerifier for LazyRoots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verify = |verifier: &WebPkiServerVerifier| {
            verifier.verify_server_cert(certificate, intermediates, name, ocsp_response, now)
        };
        verify(&WITH_BUILT_IN_ROOTS).or_else(|_| verify(&WITH_SYSTEM_ROOTS))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        WITH_BUILT_IN_ROOTS.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        WITH_BUILT_IN_ROOTS.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        WITH_BUILT_IN_ROOTS.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers every request, proxied or not, with `name`.
    async fn server(name: &'static str) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(move || async move { name })).into_future());
        address
    }

    #[tokio::test]
    async fn a_redirect_does_not_pass_the_address_on() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("{}/secret", listener.local_addr().unwrap());
        let router = axum::Router::new()
            .route("/secret/", axum::routing::get(axum::response::Redirect::to("/")))
            .fallback(|headers: axum::http::HeaderMap| async move { format!("{headers:?}") });
        tokio::spawn(axum::serve(listener, router).into_future());
        let headers = get(&client(None).unwrap(), &address).await;
        assert!(headers.contains("steadyclaw/") && !headers.contains("secret"), "{headers}");
    }

    async fn get(client: &Client, host: &str) -> String {
        client.get(format!("http://{host}/")).send().await.unwrap().text().await.unwrap()
    }

    #[tokio::test]
    async fn proxy_variables_spare_loopback_and_a_configured_proxy_does_not() {
        let (proxy, local) = (server("proxy").await, server("local").await);
        let proxies = proxies_named_by(|name| (name == "http_proxy").then(|| proxy.clone()));
        let by_variable = proxies.into_iter().fold(builder().no_proxy(), ClientBuilder::proxy).build().unwrap();
        assert_eq!(get(&by_variable, "far.invalid").await, "proxy");
        assert_eq!(get(&by_variable, &local).await, "local");
        assert_eq!(get(&client(Some(&proxy)).unwrap(), &local).await, "proxy");
    }

    #[tokio::test]
    async fn a_redirect_is_followed_on_its_own_host_only() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (here, elsewhere) = (listener.local_addr().unwrap(), server("elsewhere").await);
        let to = |place: String| axum::routing::get(async move || axum::response::Redirect::temporary(&place));
        let routes =
            axum::Router::new().route("/near/", to("/end".into())).route("/far/", to(format!("http://{elsewhere}")));
        tokio::spawn(axum::serve(listener, routes.fallback(async || "here")).into_future());
        assert_eq!(get(&client(None).unwrap(), &format!("{here}/near")).await, "here");
        assert_eq!(get(&client(None).unwrap(), &format!("{here}/far")).await, "");
    }

    #[test]
    fn a_bad_proxy_is_refused_without_its_password() {
        assert!(client(Some("socks5h://ann:hunter2@127.0.0.1:1080")).is_ok());
        assert!(!client(Some("ftp://ann:hunter2@127.0.0.1")).unwrap_err().contains("hunter2"));
    }
}
