//! Compiling kernels at run time, with `dataflag.cuh` built in.

#![allow(unsafe_code)]

use crate::{Error, ErrorKind, Result};
use cudarc::nvrtc::{result::NvrtcError, sys};
use std::ffi::{CStr, CString};
use std::ptr;

/// The text of a file under `targets/cuda`.
macro_rules! source {
    ($path:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/",
            env!("DATAFLAG_CUDA_SOURCES"),
            "/",
            $path
        ))
    };
}
pub(super) use source;

/// Each header, under the name that its `#include` uses.
const HEADERS: [(&CStr, &str); 19] = [
    (c"dataflag.cuh", source!("dataflag.cuh")),
    (c"dataflag/channel.cuh", source!("dataflag/channel.cuh")),
    (c"dataflag/experts.cuh", source!("dataflag/experts.cuh")),
    (c"routing.cuh", source!("dataflag/routing.cuh")),
    (c"pieces.cuh", source!("dataflag/pieces.cuh")),
    (c"rounds.cuh", source!("dataflag/rounds.cuh")),
    (c"reduce.cuh", source!("dataflag/reduce.cuh")),
    (c"steps.cuh", source!("dataflag/steps.cuh")),
    (c"failure.cuh", source!("dataflag/failure.cuh")),
    (c"member.cuh", source!("dataflag/member.cuh")),
    (c"dataflag/group.cuh", source!("dataflag/group.cuh")),
    (c"dataflag/link.cuh", source!("dataflag/link.cuh")),
    (c"protocols.cuh", source!("dataflag/protocols.cuh")),
    (c"transfer.cuh", source!("dataflag/transfer.cuh")),
    (c"raw.cuh", source!("dataflag/raw.cuh")),
    (c"codecs.cuh", source!("dataflag/codecs.cuh")),
    (c"warp.cuh", source!("dataflag/warp.cuh")),
    (c"ptx.cuh", source!("dataflag/ptx.cuh")),
    (c"wire.cuh", source!("dataflag/wire.cuh")),
];

/// One kernel's machine code.
#[derive(Debug)]
pub struct Cubin {
    pub(super) image: Vec<u8>,
    /// The kernel's name in the image.
    pub(super) symbol: CString,
    /// The major and minor version of the NVRTC that made it.
    version: [i32; 2],
}

impl Cubin {
    /// Compiles the kernel `name` of `source` for a compute `capability`, such as 90 for 9.0.
    ///
    /// `source` may include `dataflag.cuh`, and `name` may be an instance of a template. This needs
    /// NVRTC and no GPU; [`Gpu::compile`](super::Gpu::compile) also loads the result.
    pub fn compile(source: &str, name: &str, capability: u32) -> Result<Self> {
        let failed =
            |log: String| Error::new(ErrorKind::Usage, format!("cannot compile {name}: {log}"));
        let c_str = |text: &str| CString::new(text).map_err(|error| failed(error.to_string()));
        let source = c_str(source)?;
        let expression = c_str(name)?;
        let headers: Vec<_> =
            HEADERS.iter().map(|header| c_str(header.1)).collect::<Result<_>>()?;
        let architecture = c_str(&format!("--gpu-architecture=sm_{capability}"))?;
        // SAFETY: loading NVIDIA's library runs nothing but its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            let message = "cannot compile GPU kernels: NVRTC (libnvrtc) is not on the library path; \
                           install the CUDA toolkit, or nvidia-cuda-nvrtc from PyPI";
            return Err(Error::new(ErrorKind::Io, message));
        }

        let version = check_compiler(capability)?;

        let mut program = Program(ptr::null_mut());
        let texts: Vec<_> = headers.iter().map(|header| header.as_ptr()).collect();
        let names = HEADERS.map(|header| header.0.as_ptr());
        let options = [c"--std=c++17".as_ptr(), architecture.as_ptr()];
        let mut size = 0;
        let mut symbol = ptr::null();
        // SAFETY: every string outlives the calls, each count is its array's, the image has the size
        // that NVRTC asked for, and the symbol is copied while the program lives.
        let mut compile = || unsafe {
            let file = c"kernel.cu".as_ptr();
            let count = names.len() as i32;
            let (texts, names) = (texts.as_ptr(), names.as_ptr());
            sys::nvrtcCreateProgram(&mut program.0, source.as_ptr(), file, count, texts, names)
                .result()?;
            sys::nvrtcAddNameExpression(program.0, expression.as_ptr()).result()?;
            sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()).result()?;
            sys::nvrtcGetLoweredName(program.0, expression.as_ptr(), &mut symbol).result()?;
            sys::nvrtcGetCUBINSize(program.0, &mut size).result()?;
            let mut image = vec![0u8; size];
            sys::nvrtcGetCUBIN(program.0, image.as_mut_ptr().cast()).result()?;
            Ok(Self { image, symbol: CStr::from_ptr(symbol).into(), version })
        };
        compile().map_err(|error: NvrtcError| {
            failed(program.log().unwrap_or_else(|| format!("{:?}", error.0)))
        })
    }

    /// The ELF image, which `nvdisasm` can read.
    pub fn image(&self) -> &[u8] {
        &self.image
    }

    /// Refuses a driver, of a version such as 12080, that is of an older major release than NVRTC.
    pub(super) fn check_driver(&self, driver: i32) -> Result<()> {
        let [major, minor] = self.version;
        let (driver_major, driver_minor) = (driver / 1000, driver % 1000 / 10);
        if major <= driver_major {
            return Ok(());
        }
        let message = format!(
            "NVRTC {major}.{minor} is too new for this driver, which runs CUDA {driver_major}.{driver_minor}: \
             put NVRTC {driver_major} on the library path, or update the driver"
        );
        Err(Error::new(ErrorKind::Io, message))
    }
}

/// Returns NVRTC's version, if it compiles for `capability`.
fn check_compiler(capability: u32) -> Result<[i32; 2]> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: the results are writable, and the list has the length that NVRTC asked for.
    let mut query = || unsafe {
        sys::nvrtcVersion(&mut major, &mut minor).result()?;
        sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
        let mut known = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map(|()| known)
    };
    let known = query().map_err(|error: NvrtcError| {
        Error::new(ErrorKind::Io, format!("cannot query NVRTC: {:?}", error.0))
    })?;
    if known.contains(&(capability as i32)) {
        return Ok([major, minor]);
    }
    let needed =
        if known.iter().all(|&known| known > capability as i32) { "an older" } else { "a newer" };
    let message = format!(
        "NVRTC {major}.{minor} does not compile for this GPU, sm_{capability}: put {needed} one on the library path"
    );
    Err(Error::new(ErrorKind::Io, message))
}

/// An NVRTC program. cudarc's wrapper has no built-in headers, template names or machine code.
struct Program(sys::nvrtcProgram);

impl Program {
    /// What the compiler said, if anything.
    fn log(&self) -> Option<String> {
        let mut size = 0;
        // SAFETY: NVRTC checks the handle, and the buffer has the size that it asked for.
        let log = unsafe {
            sys::nvrtcGetProgramLogSize(self.0, &mut size).result().ok()?;
            let mut log = vec![0u8; size];
            sys::nvrtcGetProgramLog(self.0, log.as_mut_ptr().cast()).result().ok()?;
            log
        };
        let log = CStr::from_bytes_until_nul(&log).ok()?.to_string_lossy();
        Some(log.trim().to_owned()).filter(|log| !log.is_empty())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own, or null, which NVRTC refuses.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
