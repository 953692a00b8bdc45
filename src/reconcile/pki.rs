//! The cluster's authorities, in a folder laid out as kubeadm's is, and the certificates that they issue.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Serialize;

use super::blueprint::Blueprint;
use crate::host::config::read_document;
use crate::host::{sha256, tls_provider, write_atomically};
use crate::workflow::{Invalid, document};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_LIFE: Duration = DAY.saturating_mul(20 * 365);
const CERTIFICATE_LIFE: Duration = DAY.saturating_mul(365);
/// A certificate with less left than this is replaced.
const RENEW_BEFORE: Duration = DAY.saturating_mul(120);
const TOKEN_FILES: [&str; 2] = ["sa.key", "sa.pub"];

/// Each certificate of a cluster is signed by one of these authorities.
/// They are apart, or a kubelet's certificate would open etcd, or speak for any user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Authority {
    Kubernetes,
    Etcd,
    FrontProxy,
}

impl Authority {
    const ALL: [Self; 3] = [Self::Kubernetes, Self::Etcd, Self::FrontProxy];

    /// In the folder of the authorities.
    fn stem(self) -> &'static str {
        ["ca", "etcd/ca", "front-proxy-ca"][self as usize]
    }

    /// In a component's folder.
    pub fn file(self) -> &'static str {
        ["ca.crt", "etcd-ca.crt", "front-proxy-ca.crt"][self as usize]
    }
}

/// Says whom a certificate is to be issued to, and by which authority.
#[derive(Debug, Clone, Serialize)]
pub struct Identity {
    pub authority: Authority,
    pub name: String,
    pub group: Option<&'static str>,
    /// With none it is only a client.
    pub hosts: Vec<String>,
}

struct Signer {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    verifier: Arc<dyn ClientCertVerifier>,
}

/// Holds a cluster's signing keys, with which it issues certificates and checks those that it finds.
pub struct Pki {
    folder: PathBuf,
    signers: BTreeMap<Authority, Signer>,
    /// What signs the tokens of service accounts, and what checks them.
    token_keys: [String; 2],
}

fn read_text(path: &Path) -> Result<String, Invalid> {
    document::decode(&read_document(path)?).map_err(|fault| fault.in_file(path.display()))
}

/// Valid from a day ago, for a machine whose clock is behind.
fn template(name: &str, hosts: &[String], life: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((SystemTime::now() - DAY).into(), (SystemTime::now() + life).into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn new_authority(authority: Authority) -> Result<[String; 2], rcgen::Error> {
    let (key, mut params) =
        (KeyPair::generate()?, template(&format!("{authority:?}").to_lowercase(), &[], AUTHORITY_LIFE)?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok([key.serialize_pem(), params.self_signed(&key)?.pem()])
}

impl Signer {
    fn read(folder: &Path, authority: Authority) -> Result<Self, Invalid> {
        let [key_file, file] = ["key", "crt"].map(|suffix| folder.join(format!("{}.{suffix}", authority.stem())));
        let key = KeyPair::from_pem(&read_text(&key_file)?).map_err(|_| {
            let advice = "an older format becomes one by `openssl pkcs8 -topk8 -nocrypt`";
            Invalid(format!("{} is not a key in unencrypted PKCS #8; {advice}", key_file.display()))
        })?;
        let certificate = read_text(&file)?;
        let build = || -> Result<_, Box<dyn std::error::Error>> {
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
            Ok((
                Issuer::from_ca_cert_pem(&certificate, key)?,
                WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider()).build()?,
            ))
        };
        let (issuer, verifier) =
            build().map_err(|error| Invalid(format!("{} is no certificate: {error}", file.display())))?;
        let signer = Self { certificate, issuer, verifier };
        let trial = signer.issue(&Identity { authority, name: "trial".to_owned(), group: None, hosts: Vec::new() });
        match trial.is_ok_and(|trial| signer.vouches_for(&trial)) {
            true => Ok(signer),
            false => Err(Invalid(format!("{} is not the key of {}", key_file.display(), file.display()))),
        }
    }

    /// The certificate and its key, as one file, so that they are replaced together.
    fn issue(&self, identity: &Identity) -> Result<String, rcgen::Error> {
        let (key, mut params) = (KeyPair::generate()?, template(&identity.name, &identity.hosts, CERTIFICATE_LIFE)?);
        identity.group.inspect(|&group| params.distinguished_name.push(DnType::OrganizationName, group));
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend((!identity.hosts.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(params.signed_by(&key, &self.issuer)?.pem() + &key.serialize_pem())
    }

    fn vouches_for(&self, pem: &str) -> bool {
        let later = UnixTime::since_unix_epoch(UNIX_EPOCH.elapsed().unwrap_or_default() + RENEW_BEFORE);
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes());
        certificate.is_ok_and(|certificate| self.verifier.verify_client_cert(&certificate, &[], later).is_ok())
    }
}

impl Pki {
    /// `None` if the folder has no authority yet.
    pub fn read(folder: &Path) -> Result<Option<Self>, Invalid> {
        if matches!(folder.join("ca.crt").try_exists(), Ok(false)) {
            return Ok(None);
        }
        let signers = Authority::ALL.map(|authority| Ok((authority, Signer::read(folder, authority)?)));
        let [private, public] = TOKEN_FILES.map(|file| read_text(&folder.join(file)));
        let signers = signers.into_iter().collect::<Result<_, Invalid>>()?;
        Ok(Some(Self { folder: folder.to_owned(), signers, token_keys: [private?, public?] }))
    }

    /// `ca.crt` comes last, so a folder that has it is whole.
    pub fn create(folder: &Path) -> io::Result<()> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let mut files =
            Vec::from_iter(TOKEN_FILES.map(str::to_owned).into_iter().zip([key.serialize_pem(), key.public_key_pem()]));
        for authority in Authority::ALL.into_iter().rev() {
            let names = ["key", "crt"].map(|suffix| format!("{}.{suffix}", authority.stem()));
            files.extend(names.into_iter().zip(new_authority(authority).map_err(io::Error::other)?));
        }
        files.iter().try_for_each(|(name, text)| write_atomically(&folder.join(name), text.as_bytes(), Some(0o600)))
    }

    /// What the cluster is known by. It outlasts a renewal of the authority's certificate.
    pub fn fingerprint(&self) -> String {
        sha256(self.signers[&Authority::Kubernetes].issuer.key().public_key_raw())
    }

    pub fn certificate(&self, authority: Authority) -> &str {
        &self.signers[&authority].certificate
    }

    pub fn path_of(&self, authority: Authority) -> PathBuf {
        self.folder.join(format!("{}.crt", authority.stem()))
    }

    pub fn issue(&self, identity: &Identity) -> io::Result<String> {
        self.signers[&identity.authority].issue(identity).map_err(io::Error::other)
    }

    /// Whether the certificate is from that authority, and not near its end.
    pub fn vouches_for(&self, authority: Authority, pem: &str) -> bool {
        self.signers[&authority].vouches_for(pem)
    }

    /// Those files that a blueprint names which are the same on every node.
    pub fn shared_files<'a>(&'a self, blueprint: &'a Blueprint) -> impl Iterator<Item = (&'static str, &'a str)> {
        let authorities = Authority::ALL.map(|authority| (authority.file(), self.certificate(authority)));
        let all =
            authorities.into_iter().chain(TOKEN_FILES.into_iter().zip(self.token_keys.iter().map(String::as_str)));
        all.filter(|(file, _)| {
            let path = format!("/{file}");
            blueprint.arguments.iter().chain(blueprint.files.values()).any(|text| text.contains(&path))
        })
    }
}
