//! The certificate of the emulator's function URLs. Every API server trusts it, as a real one trusts Amazon's.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::{Result, anyhow, ensure};

use crate::{command::isolated, scratch};

/// The folder with `certificate.pem` and `key.pem`.
pub fn folder() -> Result<PathBuf> {
    static FOLDER: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        let (folder, mut openssl) = (scratch("certificate")?, isolated("openssl")?);
        openssl.current_dir(&folder).args([
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]);
        openssl.args(["-subj", "/CN=emulator", "-addext", "subjectAltName=IP:127.0.0.1"]);
        let made = openssl.args(["-keyout", "key.pem", "-out", "certificate.pem"]).output()?;
        ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        Ok(folder)
    });
    FOLDER.as_ref().cloned().map_err(|error| anyhow!("making a certificate with openssl: {error:#}"))
}
