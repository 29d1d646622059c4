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
const HEADERS: [(&CStr, &str); 10] = [
    (c"dataflag.cuh", source!("dataflag.cuh")),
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
    pub(super) symbol: String,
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
            Ok(Self { image, symbol: CStr::from_ptr(symbol).to_string_lossy().into_owned() })
        };
        compile().map_err(|error: NvrtcError| {
            failed(program.log().unwrap_or_else(|| format!("{:?}", error.0)))
        })
    }

    /// The ELF image, which `nvdisasm` can read.
    pub fn image(&self) -> &[u8] {
        &self.image
    }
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
