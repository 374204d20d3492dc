; One function for each rule. The last line above it gives its figures, worked out on paper. A count that is not named is zero, except
; that invocations and other_branches (the return) are one.
target triple = "x86_64-pc-linux-gnu"

@memory = global [256 x i8] zeroinitializer, align 64
declare void @llvm.lifetime.start.p0(ptr)

; Five operations on three doubles, a negation of 128 bits, and a comparison of 129.
; COUNTS flops=7 flop_bits=1217 op_bits=1217
define void @float_arithmetic(double %x) {
  %1 = fadd double %x, 1.0
  %2 = fsub double %x, %x
  %3 = fmul double %x, %x
  %4 = fdiv double %x, 3.0
  %5 = frem double %x, 3.0
  %6 = fneg double %x
  %7 = fcmp olt double %x, %x
  ret void
}

; Each is between 32 and 64 bits.
; COUNTS flops=6 flop_bits=576 op_bits=576
define void @conversions() {
  %1 = fpext float 1.0 to double
  %2 = fptrunc double 1.0 to float
  %3 = fptosi double 1.0 to i32
  %4 = fptoui double 1.0 to i32
  %5 = sitofp i32 1 to double
  %6 = uitofp i32 1 to double
  ret void
}

; 96 + 65 + 96 + 64 + 64 (a pointer has no width) + 193 + 128, and 32 for the constant that is returned.
; COUNTS integer_ops=7 op_bits=738
define i32 @integer_arithmetic(i32 %n) {
  %1 = add i32 %n, 1
  %2 = icmp eq i32 %n, %n
  %3 = zext i32 %n to i64
  %4 = ptrtoint ptr @memory to i64
  %5 = alloca i8, i64 4
  %6 = select i1 %2, double 1.0, double 2.0
  %7 = freeze double %6
  call void @llvm.lifetime.start.p0(ptr %5)
  call void @llvm.assume(i1 true)
  %8 = bitcast i32 %n to float
  ret i32 0
}

; Flops: 4 of 384 bits, and 4 of 260. Others: 4 of 384, 4 of 320, 1 of 192, and 2 of 64 + 256 + 64.
; COUNTS flops=8 flop_bits=644 integer_ops=11 op_bits=1924
define void @vectors(<4 x float> %v) {
  %1 = fmul <4 x float> %v, %v
  %2 = fcmp oeq <4 x float> %v, %v
  %3 = add <4 x i32> zeroinitializer, splat (i32 1)
  %4 = insertelement <4 x float> %v, float 1.0, i32 0
  %5 = extractelement <4 x float> %v, i32 0
  %6 = shufflevector <4 x float> %v, <4 x float> %v, <2 x i32> <i32 0, i32 5>
  ret void
}

; 2 flops of 256 bits, 8 of 512, and 4 of 192. The square root is a call: one operation of 128 bits.
; COUNTS flops=14 flop_bits=960 integer_ops=1 op_bits=1088
define void @intrinsics(<4 x float> %v) {
  %1 = call double @llvm.fma.f64(double 1.0, double 2.0, double 3.0)
  %2 = call <4 x float> @llvm.fmuladd.v4f32(<4 x float> %v, <4 x float> %v, <4 x float> %v)
  %3 = call float @llvm.vector.reduce.fadd.v4f32(float 0.0, <4 x float> %v)
  %4 = call double @llvm.sqrt.f64(double 4.0)
  ret void
}

; COUNTS flops=3 flop_bits=448 op_bits=448
define void @strict() strictfp {
  %1 = call double @llvm.experimental.constrained.fadd.f64(double 1.0, double 2.0, metadata !"round.dynamic", metadata !"fpexcept.strict") strictfp
  %2 = call double @llvm.experimental.constrained.fmuladd.f64(double 1.0, double 2.0, double 3.0, metadata !"round.dynamic", metadata !"fpexcept.strict") strictfp
  ret void
}

; 3 x 64 for the zero, 6 x 64 for the variable, 3 x 32 for the field.
; COUNTS integer_ops=4 op_bits=672
define void @indices(i64 %n) {
  %1 = getelementptr [4 x { i8, i8 }], ptr @memory, i64 0, i64 %n, i32 1
  ret void
}

; 1 + 32 + 8 + 10 bytes in, and 3 + 16 + 100 out. All start at one address.
; COUNTS loads=4 bytes_loaded=51 stores=3 bytes_stored=119 unique_bytes=100
define void @loads_and_stores() {
  %1 = load i8, ptr @memory
  %2 = load <4 x double>, ptr @memory
  %3 = load ptr, ptr @memory
  %4 = load x86_fp80, ptr @memory
  store i24 0, ptr @memory
  store <2 x ptr> zeroinitializer, ptr @memory
  store [100 x i8] zeroinitializer, ptr @memory
  ret void
}

; COUNTS loads=3 bytes_loaded=20 stores=3 bytes_stored=20 unique_bytes=8 integer_ops=2 flops=1 flop_bits=128 op_bits=320
define void @atomics() {
  %1 = atomicrmw add ptr @memory, i32 1 seq_cst
  %2 = atomicrmw fadd ptr @memory, double 1.0 seq_cst
  %3 = cmpxchg ptr @memory, i64 0, i64 0 seq_cst seq_cst
  ret void
}

; Lanes 0, 2 and 3 are on: bytes 0-7 and 16-31 in, 0-3 and 8-15 out.
; COUNTS loads=1 bytes_loaded=24 stores=1 bytes_stored=12 unique_bytes=32
define void @masked(<4 x i1> %on) {
  %1 = call <4 x double> @llvm.masked.load.v4f64.p0(ptr @memory, <4 x i1> %on, <4 x double> poison)
  call void @llvm.masked.store.v4i32.p0(<4 x i32> zeroinitializer, ptr @memory, <4 x i1> %on)
  ret void
}

; The three active lanes have two addresses.
; COUNTS loads=1 bytes_loaded=24 stores=1 bytes_stored=6 unique_bytes=16
define void @gathered(<4 x i1> %on, <4 x ptr> %places) {
  %1 = call <4 x double> @llvm.masked.gather.v4f64.v4p0(<4 x ptr> %places, <4 x i1> %on, <4 x double> poison)
  call void @llvm.masked.scatter.v4i16.v4p0(<4 x i16> zeroinitializer, <4 x ptr> %places, <4 x i1> %on)
  ret void
}

; COUNTS loads=1 bytes_loaded=24 stores=1 bytes_stored=12 unique_bytes=24
define void @packed(<4 x i1> %on) {
  %1 = call <4 x double> @llvm.masked.expandload.v4f64(ptr @memory, <4 x i1> %on, <4 x double> poison)
  call void @llvm.masked.compressstore.v4i32(<4 x i32> zeroinitializer, ptr @memory, <4 x i1> %on)
  ret void
}

; The length is 7. Bits: 8 + 64 + 1, 64 + 1, and 32 + 1.
; COUNTS memset_calls=1 memset_bytes=40 memcpy_calls=2 memcpy_bytes=23 integer_ops=3 op_bits=171
define void @blocks_of_memory(i32 %length) {
  call void @llvm.memset.p0.i64(ptr @memory, i8 0, i64 40, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr @memory, ptr getelementptr (i8, ptr @memory, i64 64), i64 16, i1 false)
  call void @llvm.memmove.p0.p0.i32(ptr @memory, ptr @memory, i32 %length, i1 false)
  ret void
}

; Ten turns, each with a switch of 96 bits, a sum of 96, a comparison of 65 and a branch of 1. Turns 2 and 5 also take
; an indirect branch.
; COUNTS unconditional_branches=1 conditional_branches=22 integer_ops=20 op_bits=2580
define void @branches() {
entry:
  br label %turn
turn:
  %i = phi i32 [0, %entry], [%next, %step]
  switch i32 %i, label %step [i32 2, label %detour  i32 5, label %detour]
detour:
  indirectbr ptr blockaddress(@branches, %step), [label %step, label %done]
step:
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, 10
  br i1 %more, label %turn, label %done
done:
  ret void
}

; COUNTS invocations=2 other_branches=2
define void @called() {
  ret void
}

; A call is one operation, and an invoke one branch.
; COUNTS integer_ops=1 other_branches=2
define void @calls() personality ptr @__gcc_personality_v0 {
  call void @called()
  invoke void @called() to label %done unwind label %pad
done:
  ret void
pad:
  %1 = landingpad { ptr, i32 } cleanup
  resume { ptr, i32 } %1
}
declare i32 @__gcc_personality_v0(...)

; What follows the call never runs.
; COUNTS integer_ops=1 op_bits=32 other_branches=0
define void @leaves() {
  call void @exit(i32 0)
  %1 = fadd double 1.0, 1.0
  ret void
}
declare void @exit(i32)

define void @main() {
  call void @float_arithmetic(double 1.0)
  call void @conversions()
  call i32 @integer_arithmetic(i32 1)
  call void @vectors(<4 x float> zeroinitializer)
  call void @intrinsics(<4 x float> zeroinitializer)
  call void @strict()
  call void @indices(i64 1)
  call void @loads_and_stores()
  call void @atomics()
  call void @masked(<4 x i1> <i1 1, i1 0, i1 1, i1 1>)
  call void @gathered(<4 x i1> <i1 1, i1 0, i1 1, i1 1>, <4 x ptr> <ptr @memory, ptr null, ptr getelementptr (i8, ptr @memory, i64 64), ptr @memory>)
  call void @packed(<4 x i1> <i1 1, i1 0, i1 1, i1 1>)
  call void @blocks_of_memory(i32 7)
  call void @branches()
  call void @calls()
  call void @leaves()
  unreachable
}
