// SPDX-License-Identifier: GPL-2.0
/* Cryptographic contexts: an AES-256-GCM key, and the counter that makes its nonces. */
#include <crypto/aead.h>
#include <crypto/gcm.h>
#include <linux/random.h>
#include <linux/scatterlist.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/unaligned.h>

#include "core.h"

struct lacuna_context {
	struct crypto_aead *cipher;
	/* For those that an ioctl made. */
	u32 direction;
	/* Guards the rest. */
	struct mutex lock;
	struct aead_request *request;
	u64 next_counter;
	u8 nonce[GCM_AES_IV_SIZE];
	u8 tag[LACUNA_TAG_SIZE];
};

/*
 * The cipher, and interrupts that came while it ran, left keys and plaintext
 * below the caller's frame. In reclaim, that can be on any task's stack.
 */
noinline void lacuna_clear_dead_frames(void)
{
	unsigned long *start = end_of_stack(current) + 1;
	unsigned long words = (unsigned long *)current_stack_pointer - start;

	/* Not memset, which would clear its own return address. */
	asm volatile("rep stosq" : "+D"(start), "+c"(words) : "a"(0UL) : "memory");
}
EXPORT_SYMBOL_GPL(lacuna_clear_dead_frames);

static noinline int set_key(struct crypto_aead *cipher, const u8 *key)
{
	u8 random[LACUNA_KEY_SIZE];
	int error = key ? 0 : get_random_bytes_wait(random, sizeof(random));

	return error ?: crypto_aead_setkey(cipher, key ?: random, LACUNA_KEY_SIZE);
}

struct lacuna_context *lacuna_context_create(const u8 *key)
{
	/* An accelerator would keep the key where nothing erases it. */
	struct crypto_aead *cipher = crypto_alloc_aead("gcm(aes)", 0, CRYPTO_ALG_KERN_DRIVER_ONLY);
	struct lacuna_context *context;
	int error;

	if (IS_ERR(cipher))
		return ERR_CAST(cipher);
	context = kzalloc(sizeof(*context), GFP_KERNEL_ACCOUNT);
	if (!context) {
		crypto_free_aead(cipher);
		return ERR_PTR(-ENOMEM);
	}
	mutex_init(&context->lock);
	context->cipher = cipher;
	context->request = aead_request_alloc(cipher, GFP_KERNEL_ACCOUNT);
	error = context->request ? set_key(cipher, key) : -ENOMEM;
	lacuna_clear_dead_frames();
	if (error) {
		lacuna_context_destroy(context);
		return ERR_PTR(error);
	}
	return context;
}
EXPORT_SYMBOL_GPL(lacuna_context_create);

/* The crypto API zeroes both as it frees them. */
void lacuna_context_destroy(struct lacuna_context *context)
{
	aead_request_free(context->request);
	crypto_free_aead(context->cipher);
	kfree_sensitive(context);
}
EXPORT_SYMBOL_GPL(lacuna_context_destroy);

static int run_cipher(struct lacuna_context *context, void *to, const void *from, size_t length,
		      u64 counter, bool sealing)
{
	struct aead_request *request = context->request;
	struct scatterlist source[2], target[2];
	DECLARE_CRYPTO_WAIT(wait);
	int error;

	sg_init_table(source, 2);
	sg_set_buf(&source[0], from, length);
	sg_set_buf(&source[1], context->tag, LACUNA_TAG_SIZE);
	sg_init_table(target, 2);
	sg_set_buf(&target[0], to, length);
	sg_set_buf(&target[1], context->tag, LACUNA_TAG_SIZE);
	put_unaligned_be32(0, context->nonce);
	put_unaligned_be64(counter, context->nonce + 4);

	aead_request_set_callback(request, CRYPTO_TFM_REQ_MAY_BACKLOG, crypto_req_done, &wait);
	aead_request_set_ad(request, 0);
	aead_request_set_crypt(request, source, to == from ? source : target,
			       length + (sealing ? 0 : LACUNA_TAG_SIZE), context->nonce);
	error = sealing ? crypto_aead_encrypt(request) : crypto_aead_decrypt(request);
	error = crypto_wait_req(error, &wait);
	lacuna_clear_dead_frames();
	return error;
}

int lacuna_seal(struct lacuna_context *context, void *to, const void *from, size_t length,
		struct lacuna_seal *seal)
{
	int error;

	guard(mutex)(&context->lock);
	if (context->next_counter == U64_MAX)
		return -EKEYEXPIRED;
	seal->counter = context->next_counter++;
	error = run_cipher(context, to, from, length, seal->counter, true);
	memcpy(seal->tag, context->tag, LACUNA_TAG_SIZE);
	return error;
}
EXPORT_SYMBOL_GPL(lacuna_seal);

/* After an error, the caller must not show anyone what it wrote. */
int lacuna_open(struct lacuna_context *context, void *to, const void *from, size_t length,
		const struct lacuna_seal *seal)
{
	guard(mutex)(&context->lock);
	memcpy(context->tag, seal->tag, LACUNA_TAG_SIZE);
	return run_cipher(context, to, from, length, seal->counter, false);
}
EXPORT_SYMBOL_GPL(lacuna_open);

static long add_context(struct lacuna_session *session, const void __user *argument)
{
	struct lacuna_context *context;
	struct lacuna_new_context order;
	u8 key[LACUNA_KEY_SIZE];
	u32 number;
	int error;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	if (order.zero || (order.direction != LACUNA_SEALS && order.direction != LACUNA_OPENS))
		return -EINVAL;
	if (copy_from_user(key, u64_to_user_ptr(order.key_address), sizeof(key)))
		context = ERR_PTR(-EFAULT);
	else
		context = lacuna_context_create(key);
	memzero_explicit(key, sizeof(key));
	if (IS_ERR(context))
		return PTR_ERR(context);
	context->direction = order.direction;

	guard(mutex)(&session->lock);
	error = lacuna_has_ended(session) ? -ESHUTDOWN :
		xa_alloc(&session->contexts, &number, context, XA_LIMIT(0, LACUNA_MAX_CONTEXTS - 1),
			 GFP_KERNEL_ACCOUNT);
	if (!error)
		return number;
	lacuna_context_destroy(context);
	return error == -EBUSY ? -ENOSPC : error;
}

static long remove_context(struct lacuna_session *session, unsigned long number)
{
	struct lacuna_context *context;

	guard(mutex)(&session->lock);
	context = xa_erase(&session->contexts, number);
	if (!context)
		return -ENOENT;
	lacuna_context_destroy(context);
	return 0;
}

int lacuna_apply(struct lacuna_session *session, u32 direction, struct lacuna_record *record,
		 void *bytes)
{
	struct lacuna_context *context;

	guard(mutex)(&session->lock);
	context = xa_load(&session->contexts, record->context);
	if (!context || (direction && direction != context->direction))
		return -ENOENT;
	if (context->direction == LACUNA_SEALS)
		return lacuna_seal(context, bytes, bytes, record->length, &record->seal);
	return lacuna_open(context, bytes, bytes, record->length, &record->seal);
}
EXPORT_SYMBOL_GPL(lacuna_apply);

static long apply_context(struct lacuna_session *session, struct lacuna_record __user *argument)
{
	struct lacuna_record record;
	void __user *address;
	void *bytes;
	int error;

	if (copy_from_user(&record, argument, sizeof(record)))
		return -EFAULT;
	if (!record.length || record.length > LACUNA_MAX_RECORD)
		return -EINVAL;
	address = u64_to_user_ptr(record.address);
	bytes = kmalloc(record.length, GFP_KERNEL_ACCOUNT);
	if (!bytes)
		return -ENOMEM;
	error = copy_from_user(bytes, address, record.length) ? -EFAULT :
		lacuna_apply(session, 0, &record, bytes);
	if (!error && (copy_to_user(address, bytes, record.length) ||
		       copy_to_user(argument, &record, sizeof(record))))
		error = -EFAULT;
	kfree_sensitive(bytes);
	return error;
}

long lacuna_context_ioctl(struct lacuna_session *session, unsigned int command,
			  unsigned long argument)
{
	/* Only a member's stack and registers are erased. */
	bool is_member = lacuna_is_member(session);

	switch (command) {
	case LACUNA_CREATE_CONTEXT:
		return is_member ? add_context(session, (void __user *)argument) : -EPERM;
	case LACUNA_DESTROY_CONTEXT:
		return is_member ? remove_context(session, argument) : -EPERM;
	case LACUNA_APPLY_CONTEXT:
		return is_member ? apply_context(session, (void __user *)argument) : -EPERM;
	default:
		return -ENOTTY;
	}
}

void lacuna_erase_contexts(struct lacuna_session *session)
{
	struct lacuna_context *context;
	unsigned long number;

	guard(mutex)(&session->lock);
	xa_for_each(&session->contexts, number, context)
		lacuna_context_destroy(context);
	xa_destroy(&session->contexts);
}
