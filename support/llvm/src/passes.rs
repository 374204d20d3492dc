//! How a plugin gets its passes into the compiler's pipeline.

use crate::ffi::c_string;
use crate::handles::Module;
use crate::{llvm, versions};
use std::ffi::{CStr, c_char, c_void};

/// What a pass returns. An error ends the compiler, with the error's text as its message.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// A place in the compiler's own pipeline. `shim/passes.cpp` has the same list.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Stage {
    /// The IR is as the front end made it.
    Start,
    /// Values are in registers, and nothing has been inlined.
    AfterSimplification,
    /// The back end comes next.
    AfterOptimisation,
    /// The same, in the linker's pipeline for `-flto`.
    AfterLinkTimeOptimisation,
}

/// The optimisation level of the pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Level {
    speed: u32,
    size: u32,
}

impl Level {
    /// The flag that asks for this level, such as `-O2`.
    pub fn flag(self) -> String {
        match self.size {
            0 => format!("-O{}", self.speed),
            1 => "-Os".into(),
            _ => "-Oz".into(),
        }
    }
}

/// The compiler's code generator, with the options of its command line.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TargetMachine(std::ptr::NonNull<c_void>);

/// Collects passes for one compilation. Passes of one stage run in the order in which they were added, and plugins add
/// theirs in the order of the command line.
#[repr(transparent)]
pub struct PassBuilder(*mut c_void);

type StagePass = extern "C" fn(closure: *const c_void, Module, Level);
type NamedPass = extern "C" fn(closure: *const c_void, Module, parameter: *const c_char);

unsafe extern "C" {
    fn cere_add_pass(builder: *mut c_void, stage: Stage, pass: StagePass, closure: *const c_void);
    fn cere_add_named_pass(builder: *mut c_void, name: *const c_char, pass: NamedPass, closure: *const c_void);
    fn cere_add_constant_propagation(builder: *mut c_void);
    fn cere_target_machine(builder: *mut c_void) -> Option<TargetMachine>;
}

impl PassBuilder {
    pub fn add_pass<F: Fn(Module, Level) -> Outcome + 'static>(&self, stage: Stage, pass: F) {
        extern "C" fn run<F: Fn(Module, Level) -> Outcome>(closure: *const c_void, module: Module, level: Level) {
            // SAFETY: the pointer is the leaked closure below.
            let pass = unsafe { &*closure.cast::<F>() };
            exit_on_error(pass(module, level));
        }
        llvm!(cere_add_pass(self.0, stage, run::<F>, leak(pass)));
    }

    /// Lets a pipeline of `opt` name the pass, alone or as `name<parameter>`. Without a parameter the pass gets `""`.
    pub fn add_named_pass<F: Fn(Module, &str) -> Outcome + 'static>(&self, name: &str, pass: F) {
        extern "C" fn run<F: Fn(Module, &str) -> Outcome>(closure: *const c_void, module: Module, text: *const c_char) {
            // SAFETY: the first pointer is the leaked closure below, and the shim passes a C string.
            let (pass, parameter) = unsafe { (&*closure.cast::<F>(), CStr::from_ptr(text)) };
            exit_on_error(pass(module, &parameter.to_string_lossy()));
        }
        llvm!(cere_add_named_pass(self.0, c_string(name).as_ptr(), run::<F>, leak(pass)));
    }

    /// Adds LLVM's propagation of constants between functions at [`Stage::AfterSimplification`], except at `-O0`.
    pub fn add_constant_propagation(&self) {
        llvm!(cere_add_constant_propagation(self.0));
    }

    /// `opt` has none for IR that names no target.
    pub fn target_machine(&self) -> Option<TargetMachine> {
        llvm!(cere_target_machine(self.0))
    }
}

/// LLVM does not say when it is done with a pass, so the closure lives until the compiler ends.
fn leak<F: 'static>(closure: F) -> *const c_void {
    Box::into_raw(Box::new(closure)).cast()
}

fn exit_on_error(outcome: Outcome) {
    if let Err(error) = outcome {
        eprintln!("cere: error: {error}");
        std::process::exit(1);
    }
}

/// LLVM's `PassPluginLibraryInfo`.
#[repr(C)]
pub struct PluginInfo {
    api_version: u32,
    name: *const c_char,
    version: *const c_char,
    register: extern "C" fn(PassBuilder),
    before_code_generation: *const c_void,
}

impl PluginInfo {
    pub fn new(name: &'static CStr, register: extern "C" fn(PassBuilder)) -> Self {
        Self {
            api_version: versions::PLUGIN_API,
            name: name.as_ptr(),
            version: c"1".as_ptr(),
            register,
            before_code_generation: std::ptr::null(),
        }
    }
}

/// Makes a library a plugin of that name. LLVM calls `$register`, a `fn(&PassBuilder)`, once for each compilation.
#[macro_export]
macro_rules! plugin {
    ($name:expr, $register:path) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn llvmGetPassPluginInfo() -> $crate::PluginInfo {
            extern "C" fn entry(builder: $crate::PassBuilder) {
                $register(&builder);
            }
            $crate::PluginInfo::new($name, entry)
        }
    };
}
