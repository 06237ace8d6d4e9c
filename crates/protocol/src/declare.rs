//! The macro that declares a structure once for all its versions.

/// Declares structures with their defaults, encoding and decoding.
///
/// A field is `name: Type`, then optionally `[versions]`, `null_from VERSION` and `= default`. Tagged fields
/// follow in `tagged { TAG => field, }`. A field outside its versions is not written, and reads as its default.
#[macro_export]
macro_rules! structures {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident {
            $($(#[$field_attribute:meta])*
              $field:ident : $type:ty $([$versions:expr $(, null_from $null_from:literal)?])? $(= $default:expr)?,)*
        }
        $(tagged { $($tag:literal => $tagged:ident : $tagged_type:ty [$tagged_versions:expr] $(= $tagged_default:expr)?,)* })?
    )*) => {$(
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $name {
            $($(#[$field_attribute])* pub $field: $type,)*
            $($(pub $tagged: $tagged_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $crate::structures!(@default $($default)?),)*
                    $($($tagged: $crate::structures!(@default $($tagged_default)?),)*)?
                }
            }
        }

        impl $crate::wire::Structure for $name {}

        #[allow(unused_mut, unused_variables, clippy::field_reassign_with_default)]
        impl $crate::wire::Wire for $name {
            fn encode(&self, writer: &mut $crate::wire::Writer) {
                $(if true $(&& ($versions).contains(&writer.version))? {
                    $($(if writer.version < $null_from && self.$field.is_none() {
                        let empty: $type = Some(Default::default());
                        writer.write(&empty);
                    } else)?)? {
                        writer.write(&self.$field);
                    }
                })*
                if writer.flexible {
                    $($(let $tagged = ($tagged_versions).contains(&writer.version) && {
                        let default: $tagged_type = $crate::structures!(@default $($tagged_default)?);
                        self.$tagged != default
                    };)*)?
                    writer.varint(0 $($(+ usize::from($tagged))*)?);
                    $($(if $tagged {
                        writer.tagged_field($tag, &self.$tagged);
                    })*)?
                }
            }

            fn decode(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::DecodeError> {
                let mut value = Self::default();
                $(if true $(&& ($versions).contains(&reader.version))? {
                    value.$field = reader.read()?;
                })*
                reader.tagged_fields(|tag, field| {
                    $($(if tag == $tag && ($tagged_versions).contains(&field.version) {
                        value.$tagged = field.read()?;
                    })*)?
                    Ok(())
                })?;
                Ok(value)
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

/// [`structures!`] for Kafka's own messages, which the tests also fill at random.
macro_rules! messages {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident {
            $($field:ident : $type:ty $([$($versions:tt)*])? $(= $default:expr)?,)*
        }
        $(tagged { $($tag:literal => $tagged:ident : $tagged_type:ty [$tagged_versions:expr] $(= $tagged_default:expr)?,)* })?
    )*) => {$(
        structures! {
            $(#[$attribute])*
            struct $name { $($field: $type $([$($versions)*])? $(= $default)?,)* }
            $(tagged { $($tag => $tagged: $tagged_type [$tagged_versions] $(= $tagged_default)?,)* })?
        }

        #[cfg(any(test, feature = "samples"))]
        impl crate::sample::Sample for $name {
            #[allow(unused_variables)]
            fn sample(random: &mut crate::sample::Dice) -> Self {
                Self {
                    $($field: crate::sample::Sample::sample(random),)*
                    $($($tagged: crate::sample::Sample::sample(random),)*)?
                }
            }
        }
    )*};
}
