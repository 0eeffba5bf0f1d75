//! The paths that a protected session hides unless it is told to show them.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::listing::entries;

const IN_HOME: &str = "
    .ssh .gnupg .password-store .local/share/keyrings .local/share/kwalletd .pki .Xauthority .config/op .config/age .config/sops
    .aws .azure .config/gcloud .kube .oci .config/doctl .config/rclone .s3cfg .boto .vault-token .terraform.d/credentials.tfrc.json
    .docker/config.json .config/containers/auth.json
    .netrc .git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli .pgpass .my.cnf
    .npmrc .yarnrc.yml .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .config/composer/auth.json .cache/huggingface/token
    .mozilla .thunderbird .config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge
    .bash_history .zsh_history .local/share/fish/fish_history";
const ON_MACHINE: &str =
    "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/krb5.keytab";
/// Each names a credential or an agent, if it is set.
const VARIABLES: &str = "SSH_AUTH_SOCK GNUPGHOME XAUTHORITY KUBECONFIG AWS_SHARED_CREDENTIALS_FILE
    AWS_WEB_IDENTITY_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG GH_CONFIG_DIR NETRC PASSWORD_STORE_DIR";

fn named() -> impl Iterator<Item = PathBuf> {
    let values = VARIABLES.split_whitespace().filter_map(env::var_os);
    values.flat_map(|paths| Vec::from_iter(env::split_paths(&paths)))
}

/// The files that variables name, but for those that every protected session lacks.
pub fn named_secrets() -> Vec<PathBuf> {
    let is_private =
        |path: &Path| ["/tmp", "/run"].iter().any(|dir| path.starts_with(dir)) || is_socket(path);
    named().filter(|path| path.is_absolute() && path.exists() && !is_private(path)).collect()
}

/// They need not exist.
pub fn credentials(home: Option<&Path>) -> Vec<PathBuf> {
    let in_home = |name: &str| {
        // A program looks for `.config/x` there instead, if that is set.
        let moved = name
            .strip_prefix(".config/")
            .zip(env::var_os("XDG_CONFIG_HOME"))
            .map(|(name, dir)| Path::new(&dir).join(name));
        home.map(|home| home.join(name)).into_iter().chain(moved)
    };
    let host_keys = entries(Path::new("/etc/ssh"))
        .filter(|path| path.as_os_str().as_bytes().ends_with(b"_key"));
    let all = IN_HOME
        .split_whitespace()
        .flat_map(in_home)
        .chain(ON_MACHINE.split_whitespace().map(PathBuf::from));
    all.chain(named())
        .chain(host_keys)
        .filter(|path| path.is_absolute() && path.parent().is_some())
        .collect()
}

pub fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

/// The sockets that programs are listening on now. A read-only mount does not keep a command from connecting.
pub fn sockets() -> Vec<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let path = |line: &[u8]| {
        Some(PathBuf::from(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..])))
    };
    let mut all = Vec::from_iter(table.split(|&byte| byte == b'\n').filter_map(path));
    all.sort();
    all.dedup();
    // Such a path means another thing in each process.
    all.retain(|path| !path.starts_with("/proc") && is_socket(path));
    all
}
