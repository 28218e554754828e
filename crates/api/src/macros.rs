//! What the generated structs have in common.

/// Shows a struct's fields by their position in its table entry. Each comes with a test of whether JSON may show it.
macro_rules! reflect_struct {
    ($name:ident, $facts:ident, $it:ident; $($index:literal $field:ident ($is_shown:expr))*) => {
        impl $crate::reflect::Struct for $name {
            fn facts(&self) -> &'static $crate::table::Type {
                &$crate::table::generated::$facts
            }

            fn filled(&self) -> $crate::reflect::Filled {
                #[allow(unused_variables, reason = "some structs have no field that can be left out")]
                let $it = self;
                $crate::reflect::Filled(0 $(| u64::from($is_shown) << $index)*)
            }

            fn field(&self, index: usize) -> &dyn $crate::reflect::Reflect {
                match index {
                    $($index => &self.$field,)*
                    _ => $crate::reflect::no_such_field(),
                }
            }

            fn field_mut(&mut self, index: usize) -> &mut dyn $crate::reflect::Reflect {
                match index {
                    $($index => &mut self.$field,)*
                    _ => $crate::reflect::no_such_field(),
                }
            }
        }

        reflect_as!($name, Struct, |value| value);

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                $crate::json::debug(self, formatter)
            }
        }
    };
}

/// Implements `Reflect` for a type that is one variant of `View` and of `Slot`.
macro_rules! reflect_as {
    ($name:ty, $variant:ident, |$value:ident| $view:expr) => {
        impl $crate::reflect::Reflect for $name {
            fn view(&self) -> $crate::reflect::View<'_> {
                let $value = self;
                $crate::reflect::View::$variant($view)
            }

            fn slot(&mut self) -> $crate::reflect::Slot<'_> {
                $crate::reflect::Slot::$variant(self)
            }

            fn reset(&mut self) {
                *self = Self::default();
            }
        }
    };
}

macro_rules! object {
    ($name:ident) => {
        impl $crate::Object for $name {
            fn type_meta(&self) -> &$crate::meta::v1::TypeMeta {
                &self.type_meta
            }

            fn type_meta_mut(&mut self) -> &mut $crate::meta::v1::TypeMeta {
                &mut self.type_meta
            }

            fn metadata(&self) -> &$crate::meta::v1::ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut $crate::meta::v1::ObjectMeta {
                &mut self.metadata
            }

            fn clone_object(&self) -> Box<dyn $crate::Object> {
                Box::new(self.clone())
            }
        }
    };
}

/// Accessors for a list that may be null, which most readers treat as empty.
macro_rules! slices {
    ($field:ident, $field_mut:ident, $item:ty) => {
        /// The list's items; none if it is null.
        pub fn $field(&self) -> &[$item] {
            self.$field.as_deref().unwrap_or_default()
        }

        /// The list's items, to change in place; none if it is null.
        pub fn $field_mut(&mut self) -> &mut [$item] {
            self.$field.as_deref_mut().unwrap_or_default()
        }
    };
}
