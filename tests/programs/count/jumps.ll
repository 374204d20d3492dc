; The loop turns seven times, so its condition is false six times. Of the three plain jumps that run, two have a rival.
target triple = "x86_64-pc-linux-gnu"

declare i32 @__gxx_personality_v0(...)

define void @leaf() {
  ret void
}

define i32 @main(i32 %count) personality ptr @__gxx_personality_v0 {
start:
  br label %loop
loop:
  %turn = phi i32 [0, %start], [%next, %loop]
  call void @leaf()
  %next = add i32 %turn, 1
  %is_done = icmp eq i32 %next, 7
  br i1 %is_done, label %choose, label %loop
choose:
  switch i32 %count, label %other [i32 1, label %one]
one:
  br label %again
other:
  br label %again
again:
  switch i32 %count, label %never [i32 1, label %jump]
never:
  br label %computed
jump:
  br label %computed
computed:
  indirectbr ptr blockaddress(@main, %last), [label %last]
last:
  invoke void @leaf() to label %end unwind label %handler
handler:
  %exception = landingpad { ptr, i32 } cleanup
  resume { ptr, i32 } %exception
end:
  ret i32 0
}
