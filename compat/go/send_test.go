package compat

import (
	"context"
	"math/rand"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestMessageArrivesAsSent(t *testing.T) {
	s := newScenario(t, 1)
	message := s.message("héllo").WithTag("tag").WithKeys([]string{"key"})
	message.WithProperty("note", `"quoted" <值>`)
	result := s.send(message)

	got := s.consume(everything).await(1)[0]
	s.equal([]string{"héllo", "tag", message.GetKeys(), `"quoted" <值>`, result.MsgID, result.OffsetMsgID},
		[]string{string(got.Body), got.GetTags(), got.GetKeys(), got.GetProperty("note"), got.MsgId, got.OffsetMsgId})
}

func TestAsynchronousAndOneWaySends(t *testing.T) {
	s := newScenario(t, 2)
	answered := make(chan error)
	s.must(s.producer.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { answered <- err },
		s.message("asynchronous")))
	s.must(<-answered)
	s.must(s.producer.SendOneWay(ctx, s.message("one-way")))
	s.consume(everything, fromFirst).expect("asynchronous", "one-way")
}

func TestBatch(t *testing.T) {
	s := newScenario(t, 1)
	s.send(s.message("a"), s.message("b"), s.message("c"))
	s.equal(int64(3), s.send(s.message("single")).QueueOffset)
	s.consume(everything).expect("a", "b", "c", "single")
}

func TestChosenQueue(t *testing.T) {
	s := newScenario(t, 4, producer.WithQueueSelector(producer.NewManualQueueSelector()))
	message := s.message("chosen")
	message.Queue = s.queue(2)
	s.send(message)
	s.equal(2, s.consume(everything).await(1)[0].Queue.QueueId)
}

func TestCompressedBody(t *testing.T) {
	s := newScenario(t, 1)
	body := strings.Repeat("compress me ", 10_000)
	s.send(s.message(body))
	got := s.consume(everything).await(1)[0]
	s.equal(body, string(got.Body))
	s.equal(true, int(got.StoreSize) < len(body)/10)
}

func TestLargestBody(t *testing.T) {
	s := newScenario(t, 1, producer.WithCompressMsgBodyOverHowmuch(8<<20))
	body := make([]byte, 4<<20)
	rand.New(rand.NewSource(1)).Read(body)
	s.send(s.message(string(body)))
	s.consume(everything).expect(string(body))
}

func TestFirstSendCreatesTheTopic(t *testing.T) {
	s := newScenario(t, 0)
	s.send(s.message("first"))
	s.awaitRoute(s.topic)
	s.consume(everything).expect("first")
}

func TestDelayLevel(t *testing.T) {
	s := newScenario(t, 1)
	s.send(s.message("delayed").WithDelayTimeLevel(2))
	got := s.consume(everything, fromFirst).await(1)[0]
	s.equal(true, got.StoreTimestamp >= got.BornTimestamp+2000)
}

// verdicts rolls back the body "rolled back", and leaves any other open. Once sure, it commits what it is asked about.
type verdicts struct{ sure atomic.Bool }

func (*verdicts) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	if string(message.Body) == "rolled back" {
		return primitive.RollbackMessageState
	}
	return primitive.UnkonwnState
}

func (v *verdicts) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	if !v.sure.Load() {
		return primitive.UnkonwnState
	}
	return primitive.CommitMessageState
}

func TestTransactions(t *testing.T) {
	s := newScenario(t, 1)
	listener := &verdicts{}
	sender, err := rocketmq.NewTransactionProducer(listener,
		append(s.producerOptions(), producer.WithGroupName("transactional"))...)
	s.must(err)
	s.start(sender)
	for _, body := range []string{"rolled back", "checked"} {
		_, err = sender.SendMessageInTransaction(ctx, s.message(body))
		s.must(err)
	}
	// Any sooner, the answer to a check could overtake the rollback.
	listener.sure.Store(true)
	s.consume(everything, fromFirst).expect("checked")
}
