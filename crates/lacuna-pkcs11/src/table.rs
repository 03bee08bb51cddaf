//! The module's one export, and the table of functions that it gives.
#![expect(unsafe_code, reason = "exports a C function")]

use cryptoki_sys::{CK_FUNCTION_LIST, CK_RV, CKF_DECRYPT, CKF_SIGN, CKR_FUNCTION_NOT_SUPPORTED};

use crate::{calls, objects};

/// Makes the table. Unsupported functions come in groups, each with as many letters as they have arguments.
macro_rules! function_table {
    ($($name:ident: $value:expr,)+ ; unsupported $(($($argument:ident)+): $($absent:ident)+;)+) => {{
        let mut table = CK_FUNCTION_LIST { $($name: $value,)+ $($($absent: None,)+)+ };
        $({
            extern "C" fn refuse<$($argument),+>($(_: $argument),+) -> CK_RV {
                CKR_FUNCTION_NOT_SUPPORTED
            }
            $(table.$absent = Some(refuse);)+
        })+
        table
    }};
}

#[unsafe(export_name = "C_GetFunctionList")]
unsafe extern "C" fn function_list(place: *mut *mut CK_FUNCTION_LIST) -> CK_RV {
    // SAFETY: the caller gives a place for the pointer, and only reads the table.
    calls::status(|| unsafe { calls::put(place, (&raw const TABLE).cast_mut()) })
}

static TABLE: CK_FUNCTION_LIST = function_table! {
    version: objects::VERSION,
    C_GetFunctionList: Some(function_list),
    C_Initialize: Some(calls::initialize),
    C_Finalize: Some(calls::finalize),
    C_GetInfo: Some(calls::info),
    C_GetSlotList: Some(calls::slots),
    C_GetSlotInfo: Some(calls::slot_info),
    C_GetTokenInfo: Some(calls::token_info),
    C_GetMechanismList: Some(calls::mechanism_list),
    C_GetMechanismInfo: Some(calls::mechanism_info),
    C_OpenSession: Some(calls::open_session),
    C_CloseSession: Some(calls::close_session),
    C_CloseAllSessions: Some(calls::close_sessions),
    C_GetSessionInfo: Some(calls::session_info),
    C_Login: Some(calls::log_in),
    C_Logout: Some(calls::log_out),
    C_GetAttributeValue: Some(calls::attributes),
    C_FindObjectsInit: Some(calls::start_search),
    C_FindObjects: Some(calls::search),
    C_FindObjectsFinal: Some(calls::end_search),
    C_DecryptInit: Some(calls::start::<CKF_DECRYPT>),
    C_Decrypt: Some(calls::finish::<CKF_DECRYPT>),
    C_SignInit: Some(calls::start::<CKF_SIGN>),
    C_Sign: Some(calls::finish::<CKF_SIGN>),
    C_SignUpdate: Some(calls::add_to_sign),
    C_SignFinal: Some(calls::end_signing),
    ; unsupported
    (A): C_GetFunctionStatus C_CancelFunction;
    (A B): C_DestroyObject C_DigestInit C_DigestKey;
    (A B C): C_InitPIN C_GetOperationState C_GetObjectSize C_EncryptInit C_EncryptFinal
        C_DecryptFinal C_DigestUpdate C_DigestFinal C_SignRecoverInit C_VerifyInit C_VerifyUpdate
        C_VerifyFinal C_VerifyRecoverInit C_SeedRandom C_GenerateRandom C_WaitForSlotEvent;
    (A B C D): C_InitToken C_CreateObject C_SetAttributeValue;
    (A B C D E): C_SetPIN C_SetOperationState C_CopyObject C_Encrypt C_EncryptUpdate C_DecryptUpdate
        C_Digest C_SignRecover C_Verify C_VerifyRecover C_DigestEncryptUpdate C_DecryptDigestUpdate
        C_SignEncryptUpdate C_DecryptVerifyUpdate C_GenerateKey;
    (A B C D E F): C_WrapKey C_DeriveKey;
    (A B C D E F G H): C_GenerateKeyPair C_UnwrapKey;
};
