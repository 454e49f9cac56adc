;; The same filter as src/lib.rs, in WebAssembly's text format: keeps a message if its tag is `alert` or its body
;; contains `urgent`.
(module
  (memory (export "memory") 1)
  (data (i32.const 0) "alert")
  (data (i32.const 8) "urgent")

  ;; Whether the bytes at two addresses are the same, for a length of 4 to 8.
  (func $same (param $a i32) (param $b i32) (param $len i32) (result i32)
    (local $last i32)
    (local.set $last (i32.sub (local.get $len) (i32.const 4)))
    (i32.and
      (i32.eq (i32.load (local.get $a)) (i32.load (local.get $b)))
      (i32.eq
        (i32.load (i32.add (local.get $a) (local.get $last)))
        (i32.load (i32.add (local.get $b) (local.get $last))))))

  (func (export "keep")
    (param $tag i32) (param $tag_len i32)
    (param $keys i32) (param $keys_len i32)
    (param $properties i32) (param $properties_len i32)
    (param $body i32) (param $body_len i32)
    (result i32)
    (if (i32.eq (local.get $tag_len) (i32.const 5))
      (then (if (call $same (local.get $tag) (i32.const 0) (i32.const 5))
        (then (return (i32.const 1))))))
    (loop $search
      (if (i32.lt_u (local.get $body_len) (i32.const 6))
        (then (return (i32.const 0))))
      (if (call $same (local.get $body) (i32.const 8) (i32.const 6))
        (then (return (i32.const 1))))
      (local.set $body (i32.add (local.get $body) (i32.const 1)))
      (local.set $body_len (i32.sub (local.get $body_len) (i32.const 1)))
      (br $search))
    (unreachable)))
