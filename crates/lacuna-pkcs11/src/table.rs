//! The module's one export, and the table of functions that it gives.
#![expect(unsafe_code, reason = "exports a C function")]

use cryptoki_sys::{CK_FUNCTION_LIST, CK_RV, CKR_FUNCTION_NOT_SUPPORTED};

use crate::{calls, objects};

/// Defines functions that are not supported, one for each number of arguments.
macro_rules! lacking {
    ($($name:ident: $($argument:ident)+;)+) => {$(
        extern "C" fn $name<$($argument),+>($(_: $argument),+) -> CK_RV {
            CKR_FUNCTION_NOT_SUPPORTED
        }
    )+};
}

lacking! {
    lacks_1: A;
    lacks_2: A B;
    lacks_3: A B C;
    lacks_4: A B C D;
    lacks_5: A B C D E;
    lacks_6: A B C D E F;
    lacks_8: A B C D E F G H;
}

#[unsafe(export_name = "C_GetFunctionList")]
unsafe extern "C" fn function_list(place: *mut *mut CK_FUNCTION_LIST) -> CK_RV {
    // SAFETY: the caller gives a place for the pointer, and only reads the table.
    calls::status(|| unsafe { calls::put(place, (&raw const TABLE).cast_mut()) })
}

static TABLE: CK_FUNCTION_LIST = CK_FUNCTION_LIST {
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
    C_DecryptInit: Some(calls::start_decrypting),
    C_Decrypt: Some(calls::decrypt),
    C_SignInit: Some(calls::start_signing),
    C_Sign: Some(calls::sign),
    C_SignUpdate: Some(calls::add_to_sign),
    C_SignFinal: Some(calls::end_signing),
    C_InitToken: Some(lacks_4),
    C_InitPIN: Some(lacks_3),
    C_SetPIN: Some(lacks_5),
    C_GetOperationState: Some(lacks_3),
    C_SetOperationState: Some(lacks_5),
    C_CreateObject: Some(lacks_4),
    C_CopyObject: Some(lacks_5),
    C_DestroyObject: Some(lacks_2),
    C_GetObjectSize: Some(lacks_3),
    C_SetAttributeValue: Some(lacks_4),
    C_EncryptInit: Some(lacks_3),
    C_Encrypt: Some(lacks_5),
    C_EncryptUpdate: Some(lacks_5),
    C_EncryptFinal: Some(lacks_3),
    C_DecryptUpdate: Some(lacks_5),
    C_DecryptFinal: Some(lacks_3),
    C_DigestInit: Some(lacks_2),
    C_Digest: Some(lacks_5),
    C_DigestUpdate: Some(lacks_3),
    C_DigestKey: Some(lacks_2),
    C_DigestFinal: Some(lacks_3),
    C_SignRecoverInit: Some(lacks_3),
    C_SignRecover: Some(lacks_5),
    C_VerifyInit: Some(lacks_3),
    C_Verify: Some(lacks_5),
    C_VerifyUpdate: Some(lacks_3),
    C_VerifyFinal: Some(lacks_3),
    C_VerifyRecoverInit: Some(lacks_3),
    C_VerifyRecover: Some(lacks_5),
    C_DigestEncryptUpdate: Some(lacks_5),
    C_DecryptDigestUpdate: Some(lacks_5),
    C_SignEncryptUpdate: Some(lacks_5),
    C_DecryptVerifyUpdate: Some(lacks_5),
    C_GenerateKey: Some(lacks_5),
    C_GenerateKeyPair: Some(lacks_8),
    C_WrapKey: Some(lacks_6),
    C_UnwrapKey: Some(lacks_8),
    C_DeriveKey: Some(lacks_6),
    C_SeedRandom: Some(lacks_3),
    C_GenerateRandom: Some(lacks_3),
    C_GetFunctionStatus: Some(lacks_1),
    C_CancelFunction: Some(lacks_1),
    C_WaitForSlotEvent: Some(lacks_3),
};
