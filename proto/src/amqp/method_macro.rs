//! Turns the table of methods into their type, ids, decoder and encoder.

/// Each row reads `class method "name" CONSTANT Variant [reserved] { fields } [reserved];`.
///
/// Types are named as in the specification, and so are the methods of `Reader` and `Writer` that
/// handle them. Reserved fields are skipped when read and written as zero or empty.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:literal $constant:ident $variant:ident
        $([$($before:ident),*])? { $($field:ident: $kind:ident),* } $([$($after:ident),*])?;
    )*) => {
        /// A method with its arguments, which borrow from the frame that carried them.
        ///
        /// Fields have the specification's names, with `kind` for `type`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $(
                #[doc = concat!("`", $name, "`.")]
                #[allow(missing_docs, reason = "the specification defines the fields")]
                $variant { $($field: rust_type!($kind, 'a)),* },
            )*
        }

        impl MethodId {
            $(
                #[doc = concat!("The id of `", $name, "`.")]
                pub const $constant: Self = Self { class: $class, method: $method };
            )*

            /// The method's name, such as `basic.publish`, if there is such a method.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$constant => Some($name),)*
                    _ => None,
                }
            }
        }

        impl<'a> Method<'a> {
            /// The class and method numbers.
            #[inline]
            pub const fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId::$constant,)*
                }
            }

            /// Reads the payload of a method frame. The insides of tables are not checked.
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, Error> {
                let mut head = Reader::new(payload, "method frame");
                match (MethodId { class: head.short()?, method: head.short()? }) {
                    $(MethodId::$constant => {
                        let reader = &mut Reader::new(head.rest(), $name);
                        $($(reader.$before()?;)*)?
                        let method = Self::$variant { $($field: reader.$kind()?),* };
                        $($(reader.$after()?;)*)?
                        reader.finish().map(|()| method)
                    })*
                    unknown => Err(Error::UnknownMethod(unknown)),
                }
            }

            /// Appends a whole method frame. Short strings are cut to 255 bytes.
            // Callers nearly always name the variant, and inlining then leaves only its arm.
            #[inline(always)]
            pub fn encode(&self, channel: u16, out: &mut BytesMut) {
                match *self {
                    $(Self::$variant { $($field),* } => {
                        write_frame(FrameKind::Method, channel, out, |writer| {
                            writer.long(($class << 16) | $method);
                            $($(writer.$before(Default::default());)*)?
                            $(writer.$kind($field);)*
                            $($(writer.$after(Default::default());)*)?
                        })
                    })*
                }
            }
        }
    };
}
pub(super) use methods;
